#include "backend/webgpu/products/intrinsics.h"

#include <algorithm>
#include <cmath>

#include "backend/gpu/loops.h"
#include "backend/webgpu/products/product.h"
#include "support/dtype.h"

namespace fusile::webgpu {
namespace {

// Each is written out, so more would mostly take longer to compile.
constexpr int kQuadsInFlight = 4;
// The later half of the ranking is not worth the time that tuning takes to compile it.
constexpr int kMostGrids = 8;

class StagedLoop final : public MainLoop {
 public:
  /// The operands may take `room` vectors of the workgroup's memory.
  StagedLoop(GemmTile& placed, const Grid& grid, i64 room)
      : placed_(placed),
        side_of_lines_(placed.shape().along_rows ? 1 : 0),
        tile_{grid,
              Expr::index(Thread, kThreads),
              {placed.across().axes, placed.first(side_of_lines_)},
              {placed.along().axes, placed.first(1 - side_of_lines_)}},
        room_(room) {}

  void declare_sums(const Scope& scope, std::size_t product) override {
    const TermId id = placed_.gemm().products[product];
    results_[id] = webgpu::declare_sums(scope.code(), tile_, fmt::format("sums{}", id), scope.nest().terms[id].dtype);
  }

  void multiply(const Scope& scope, std::size_t product, const std::optional<Slab>& slab) override {
    const TermId id = placed_.gemm().products[product];
    const Along depth{placed_.gemm().depths[product], slab ? slab->first : 0};
    const Expr length = slab ? slab->length : scope.nest().extent(set_of(depth.axes));
    write_product(placed_.task(), placed_.part(), scope, tile_, {id, side_of_lines_, depth, length}, results_[id],
                  room_);
  }

  void finish(const Scope& scope) override {
    const Walk walk = placed_.plan_pieces(kQuad);
    placed_.begin_epilogue(scope, walk);
    for_each_vector(placed_.part(), scope, tile_, results_, [&](Scope& inside, const Expr& vector, Work given) {
      Code& code = inside.code();
      code.line("let line = {};", inside.index(tile_.line_of(vector)));
      Expr piece = tile_.quad_of(vector);
      if (walk.width == 1) {
        const Expr lane = open_loop(inside, Lane, "in_quad", 0, kQuad);
        piece = (piece * kQuad) + lane;
        for (auto& [id, lanes] : given.inputs) {
          const std::string quad = std::exchange(lanes.name, code.fresh("element"));
          code.line("let {} = array({}[{}]);", lanes.name, quad, inside.index(lane));
        }
      }
      code.line("let vector = {};", inside.index(piece));
      placed_.write_piece(inside, given.inputs);
      if (walk.width == 1) code.close();
    });
  }

 private:
  GemmTile& placed_;
  int side_of_lines_;
  Tile tile_;
  i64 room_;
  Results results_;
};

i64 bytes_of_quad(const Task& task, TermId product) {
  return static_cast<i64>(bytes_of(task.nest.terms[product].dtype, kQuad));
}

Tiling tiling_of(const Grid& grid, bool along_rows, i64 room) {
  return {.shape = {.rows = along_rows ? grid.width() : grid.height(),
                    .columns = along_rows ? grid.height() : grid.width(),
                    .along_rows = along_rows},
          .part = {.description = grid.slices() > 1 ? fmt::format(", with split-K over {} slices", grid.slices()) : ""},
          .loop = Tiling::MakeLoop([=](GemmTile& tile) { return std::make_unique<StagedLoop>(tile, grid, room); })};
}

class WgslProducts final : public ProductIntrinsics {
 public:
  [[nodiscard]] std::vector<Tiling> tilings(const Task& task, const Gemm& gemm, int most) const override {
    const i64 quad_bytes = bytes_of_quad(task, gemm.products.front());
    ProductShape shape{.batch = task.points(task.nest.batch),
                       .lines = task.points(set_of(gemm.axes[gemm.along_rows ? 1 : 0])),
                       .width = task.points(set_of(gemm.axes[gemm.along_rows ? 0 : 1]))};
    if (task.nest.ragged) {
      shape.batch = std::min(shape.batch, shape.lines);
      shape.lines = std::ceil(shape.lines / shape.batch);
    }
    for (const std::vector<int>& depth : gemm.depths) shape.depths.push_back(task.points(set_of(depth)));

    std::vector<Tiling> fitting;
    for (const Grid& grid : grids()) {
      const int staged = gemm.staged_bytes(grid.height(), grid.width());
      shape.room = (abilities_of(task).workgroup_bytes - staged) / quad_bytes;
      const std::optional<double> cycles = estimate_cycles(grid, shape, task.target);
      Tiling tiling = tiling_of(grid, gemm.along_rows, shape.room);
      if (!cycles || !gemm.admits(tiling.shape.rows, tiling.shape.columns, 1)) continue;
      const int step = depth_of_step(grid, grid.height(), std::ranges::max(shape.depths), shape.room);
      tiling.part.shared_bytes = staged + static_cast<int>(vectors_of_operands(grid, step) * quad_bytes);
      tiling.cycles = *cycles;
      fitting.push_back(std::move(tiling));
    }
    std::ranges::stable_sort(fitting, {}, &Tiling::cycles);
    fitting.resize(std::min({static_cast<int>(fitting.size()), most, kMostGrids}));
    return fitting;
  }

  /// From the narrowest that has all the columns down, each with longer steps and then with shorter.
  [[nodiscard]] std::vector<Tiling> tilings_beside_rows(const Task& task,
                                                        std::span<const TermId> products) const override {
    const double columns = task.points(task.nest.terms[products.front()].free & ~task.nest.outer());
    Grid grid{.lines = 1};
    while (grid.width() < std::min<double>(columns, task.target.segment_columns)) grid.quads *= 2;
    std::vector<Tiling> offered;
    for (; grid.quads > 0; grid.quads /= 2) {
      for (int step = 4 * kQuad; step >= kQuad; step /= 2) {
        const i64 room = vectors_of_operands(grid, step);
        Tiling& tiling = offered.emplace_back(tiling_of(grid, false, room));
        tiling.part.shared_bytes = static_cast<int>(room * bytes_of_quad(task, products.front()));
      }
    }
    return offered;
  }

  [[nodiscard]] bool multiplies_side_by_side() const override { return false; }
  [[nodiscard]] int vectors_in_flight() const override { return kQuadsInFlight; }

  bool add_dot(Part& /*part*/, ValueType /*lanes*/, const std::string& /*sum*/,
               const std::array<std::string, 2>& /*vectors*/) const override {
    return false;
  }

 private:
  static i64 vectors_of_operands(const Grid& grid, int step) {
    return vectors_of_tile(grid.height(), step) + vectors_of_tile(grid.width(), step);
  }
};

}  // namespace

const ProductIntrinsics& product_intrinsics() {
  static const WgslProducts kProducts;
  return kProducts;
}

}  // namespace fusile::webgpu
