#include "backend/webgpu/products/product.h"

#include <array>

#include "backend/webgpu/dialect.h"
#include "support/dtype.h"

namespace fusile::webgpu {
namespace {

constexpr std::string_view kLaneNames = "xyzw";

/// An operand's tile in memory: planes, in each of which neighbouring threads read neighbouring vectors. The planes
/// have an odd pitch, so that neighbouring threads also write to different banks.
struct Layout {
  int first = 0;
  int side = 0;
  int depth = 0;
  bool along_depth = true;

  [[nodiscard]] int end() const { return first + vectors_of_tile(side, depth); }
  [[nodiscard]] Expr place(const Expr& plane, const Expr& quad) const {
    return first + (plane * ((side / kQuad) | 1)) + quad;
  }
  /// Where the vectors lie along the depth.
  [[nodiscard]] Expr of_line(const Expr& line, const Expr& depth_quad) const {
    return place((mod(line, kQuad) * (depth / kQuad)) + depth_quad, floor_div(line, kQuad));
  }
};

struct Operand {
  TermId term = kNoTerm;
  Along side;
  Layout layout;
  /// The variables that hold the next step. A kept operand has none.
  std::vector<std::string> held;
};

class ProductWriter {
 public:
  ProductWriter(const Task& task, Part& part, const Tile& tile, const Product& product, i64 room)
      : task_(task), code_(part.code), tile_(tile), product_(product), dtype_(task.nest.terms[product.term].dtype) {
    const Grid& grid = tile.grid;
    const bool is_kept = product.kept_width > 0;
    const int kept = is_kept ? vectors_of_tile(grid.height(), product.kept_width) : 0;
    step_ = depth_of_step(grid, is_kept ? 0 : grid.height(), task.typical(product.length), room - kept);
    FUSILE_ASSERT(step_ > 0);
    if (is_kept) step_ = std::min(step_, grid.along * kQuad);
    lines_ = is_kept ? Operand{.layout = {0, grid.height(), product.kept_width}}
                     : plan_operand(product.side_of_lines, tile.lines, {0, grid.height(), step_},
                                    grid.lines >= kQuad && !task.nest.ragged);
    columns_ = plan_operand(1 - product.side_of_lines, tile.columns, {lines_.layout.end(), grid.width(), step_}, true);
    memory_ = reserve_tiles(part, dtype_, columns_.layout.end());
  }

  void write(Scope scope, const Sums& sums) const {
    const Expr steps = ceil_div(product_.length, step_);
    const Expr counter = open_loop(scope, Depth, "step", 0, steps + 1);
    const std::string name = scope.index(counter);
    write_within(scope, {{counter, steps}}, [&](Scope& inside) {
      const Expr step = inside.adopt_index(Depth, steps, {name, index_type(steps + 1)});
      for (const Operand* operand : {&lines_, &columns_})
        fetch(inside, *operand, product_.depth.position + (step * step_));
    });
    code_.open("if ({} > 0)", name);
    multiply(scope, sums, product_.kept_width > 0 ? (counter - 1) * (step_ / kQuad) : Expr(0));
    code_.close();
    code_.line("workgroupBarrier();");
    write_within(scope, {{counter, steps}}, [&](Scope& inside) {
      for (const Operand* operand : {&lines_, &columns_}) stage(inside, *operand);
      code_.line("workgroupBarrier();");
    });
    code_.close();
  }

 private:
  Operand plan_operand(int side, const Along& along, Layout layout, bool may_lie_along_side) {
    Operand operand{task_.nest.terms[product_.term].operands[side], along, layout};
    const IndexSet own = set_of(along.axes);
    const int contiguous = contiguous_axis(task_, own | set_of(product_.depth.axes), reading(operand.term, dtype_));
    operand.layout.along_depth = !may_lie_along_side || along.axes.empty() || contiguous != along.axes.back();
    for (int vector = 0; vector < layout.side * layout.depth / kQuad; vector += kThreads) {
      code_.line("var {}: {};", operand.held.emplace_back(code_.fresh("held")), vector_type(dtype_));
    }
    return operand;
  }

  /// Calls `body` with each of the thread's variables, and the row and the vector of the operand's tile that it is for.
  template <typename Body>
  void for_each_held(Scope& scope, const Operand& operand, const Body& body) const {
    const Layout& layout = operand.layout;
    const int in_row = (layout.along_depth ? layout.depth : layout.side) / kQuad;
    for (int turn = 0; turn < std::ssize(operand.held); ++turn) {
      const Expr number = tile_.thread + (turn * kThreads);
      write_within(scope, {{number, layout.side * layout.depth / kQuad}}, [&](Scope& inside) {
        body(inside, operand.held[turn], floor_div(number, in_row), mod(number, in_row));
      });
    }
  }

  void fetch(Scope& scope, const Operand& operand, const Expr& first_depth) const {
    const Along depth{product_.depth.axes, first_depth};
    const Along& rows = operand.layout.along_depth ? operand.side : depth;
    const Along& vectors = operand.layout.along_depth ? depth : operand.side;
    for_each_held(scope, operand, [&](Scope& inside, const std::string& held, const Expr& row, const Expr& vector) {
      code_.line("{} = {}();", held, vector_type(dtype_));
      write_quad(inside, {rows.axes, rows.position + row}, {vectors.axes, floor_div(vectors.position, kQuad) + vector},
                 {.outputs = {{operand.term, {held, dtype_}}}});
    });
  }

  void stage(Scope& scope, const Operand& operand) const {
    const Layout& layout = operand.layout;
    for_each_held(scope, operand, [&](Scope& inside, const std::string& held, const Expr& row, const Expr& vector) {
      const Expr place = layout.along_depth ? layout.of_line(row, vector) : layout.place(row, vector);
      code_.line("{}[{}] = {};", memory_, inside.index(place), held);
    });
  }

  /// Reads four steps of the depth for `count` neighbouring lines, and returns the elements by line and step.
  std::vector<std::array<std::string, kQuad>> read(Scope& scope, const Layout& layout, const Expr& first_line,
                                                   int count, const Expr& depth_quad) const {
    std::vector<std::array<std::string, kQuad>> elements(count);
    for (int n = 0; n < count; ++n) {
      const Expr place = layout.along_depth ? layout.of_line(first_line + n, depth_quad)
                                            : layout.place((depth_quad * kQuad) + n, floor_div(first_line, kQuad));
      const std::string at = scope.index(place);
      const std::string name = code_.fresh(layout.first == 0 ? "a" : "c");
      code_.line("let {} = {}[{}];", name, memory_, at);
      for (int lane = 0; lane < kQuad; ++lane) {
        (layout.along_depth ? elements[n][lane] : elements[lane][n]) = fmt::format("{}.{}", name, kLaneNames[lane]);
      }
    }
    return elements;
  }

  void multiply(Scope scope, const Sums& sums, const Expr& first_of_lines) const {
    const Grid& grid = tile_.grid;
    const int share = step_ / kQuad / grid.slices();
    const Expr quad = (open_loop(scope, Lane, "quad", 0, share) * grid.slices()) + tile_.slice();
    std::vector<std::array<std::string, kQuad>> left;
    for (int line = 0; line < grid.lines; line += kQuad) {
      std::ranges::move(read(scope, lines_.layout, tile_.line_of(line * grid.quads), std::min(grid.lines, kQuad),
                             first_of_lines + quad),
                        std::back_inserter(left));
    }
    for (int column = 0; column < grid.quads; ++column) {
      const auto right = read(scope, columns_.layout, tile_.quad_of(column) * kQuad, kQuad, quad);
      for (int k = 0; k < kQuad; ++k) {
        const std::string row = code_.fresh("row");
        code_.line("let {} = vec4({}, {}, {}, {});", row, right[0][k], right[1][k], right[2][k], right[3][k]);
        for (int line = 0; line < grid.lines; ++line) {
          const std::string& sum = sums[(line * grid.quads) + column];
          code_.append(is_float(dtype_) ? fmt::format("{0} = fma(vec4({1}), {2}, {0});", sum, left[line][k], row)
                                        : fmt::format("{} += {} * {};", sum, left[line][k], row));
        }
      }
    }
    code_.close();
  }

  const Task& task_;
  Code& code_;
  const Tile& tile_;
  const Product& product_;
  DType dtype_;
  int step_ = 0;
  Operand lines_;
  Operand columns_;
  std::string memory_;
};

}  // namespace

Product whole_product(const Task& task, TermId term, int side_of_lines) {
  const Term& product = task.nest.terms[term];
  return {term, side_of_lines, {depth_order(task, product), 0}, task.nest.extent(product.bound)};
}

void write_product(const Task& task, Part& part, const Scope& scope, const Tile& tile, const Product& product,
                   const Sums& sums, i64 room) {
  ProductWriter(task, part, tile, product, room).write(scope, sums);
}

void keep_as_operand(Part& part, Scope scope, const Tile& tile, const Sums& values, DType dtype) {
  const Layout layout{0, tile.grid.height(), tile.grid.width()};
  const std::string memory = reserve_tiles(part, dtype, layout.end());
  for (int vector = 0; vector < tile.vectors(); ++vector) {
    const std::string place = scope.index(layout.of_line(tile.line_of(vector), tile.quad_of(vector)));
    part.code.line("{}[{}] = {};", memory, place, values[vector]);
  }
}

}  // namespace fusile::webgpu
