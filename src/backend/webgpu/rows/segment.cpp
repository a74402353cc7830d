// A workgroup takes a tile of sparse rows, some features at a time, and stores them or multiplies them. A thread
// combines the first entries of its own row. What is left of a long row is shared out among all lines of the tile.
#include <algorithm>
#include <array>
#include <bit>

#include "backend/webgpu/dialect.h"
#include "backend/webgpu/products/product.h"
#include "support/dtype.h"

namespace fusile::webgpu {
namespace {

// A longer row is worth sharing out.
constexpr int kOwnEntries = 32;
constexpr int kMostAlong = 16;
// For the list of long rows.
constexpr int kListBytes = (kThreads * sizeof(std::int32_t)) + kVectorBytes;

/// The power of two that holds `extent` in units of `unit`, up to `most`.
int units_for(const Task& task, IndexSet axes, int unit, int most) {
  const auto count = static_cast<std::uint64_t>(ceil_divide(static_cast<i64>(task.points(axes)), unit));
  return static_cast<int>(std::min<std::uint64_t>(std::bit_ceil(count), most));
}

class SegmentWriter {
 public:
  /// `tile` has one vector for each thread.
  SegmentWriter(Part& part, Scope& scope, const Tile& tile, TermId id)
      : part_(part),
        code_(part.code),
        tile_(tile),
        segment_(scope.nest().terms[id]),
        entries_(scope.nest().extent(segment_.bound)) {
    part.memory.reserve("long_lines", {"i32", sizeof(std::int32_t), kThreads});
    part.memory.reserve("long_count", {"atomic<i32>", sizeof(std::int32_t), 1});
    // Not every driver clears the workgroup's memory, as it should.
    code_.line("if (thread == 0) {{ atomicStore(&long_count[0], 0); }}");
    code_.line("workgroupBarrier();");
    code_.line("var own = vec2(0);");
    write_within(scope, {{own_line(), scope.nest().extent(set_of(tile.lines.axes))}},
                 [&](Scope& inside) { code_.line("own = {};", range_of(inside, own_line())); });
    const std::string across = scope.index(tile.across());
    code_.open("if ({} == 0 && own.y - own.x > {})", scope.index(tile.along()), kOwnEntries);
    code_.line("long_lines[atomicAdd(&long_count[0], 1)] = {};", across);
    code_.close();
    code_.line("workgroupBarrier();");
    code_.line("let long_rows = atomicLoad(&long_count[0]);");
  }

  /// The thread's vector, in a tile that begins at this feature.
  Sums combine(Scope scope, const Expr& first_feature) const {
    const Along quad{tile_.columns.axes, floor_div(first_feature, kQuad) + tile_.along()};
    const std::string total =
        add_entries(scope, own_line(), quad, "own.x", fmt::format("min(own.y, own.x + {})", kOwnEntries), 1);
    const std::string across = scope.index(tile_.across());
    const std::string along = scope.index(tile_.along());

    code_.open("for (var n = 0; n < long_rows; n++)");
    code_.line("let line = long_lines[n];");
    const Expr line = tile_.lines.position + scope.adopt_index(InTile, tile_.grid.across, {"line"});
    code_.line("let range = {};", range_of(scope, line));
    const std::string share = add_entries(scope, line, quad, fmt::format("range.x + {} + {}", kOwnEntries, across),
                                          "range.y", tile_.grid.across);
    const std::string memory = reserve_tiles(part_, shared_type(segment_.dtype), kThreads);
    code_.line("{}[thread] = {}({});", memory, vector_type(shared_type(segment_.dtype)), share);
    code_.line("workgroupBarrier();");
    code_.open("if ({} == line)", across);
    code_.open("for (var other = {}; other < {}; other += {})", along, kThreads, tile_.grid.along);
    add_in(total, fmt::format("{}({}[other])", vector_type(segment_.dtype), memory));
    code_.close();
    code_.close();
    code_.line("workgroupBarrier();");
    code_.close();
    return {total};
  }

 private:
  [[nodiscard]] Expr own_line() const { return tile_.lines.position + tile_.across(); }

  std::string range_of(Scope scope, const Expr& line) const {
    scope.bind(tile_.lines.axes, line);
    const std::string begin = scope.value(segment_.operands[1]);
    return fmt::format("vec2(narrow_i64({}), narrow_i64({}))", begin, scope.value(segment_.operands[2]));
  }

  std::string declare_identity(const std::string& stem) const {
    const std::string identity = dialect().literal(segment_.dtype, identity_of(segment_.reducer, segment_.dtype));
    return declare_sums(code_, tile_, stem, segment_.dtype, identity).front();
  }

  void add_in(const std::string& total, const std::string& vector) const {
    for (int lane = 0; lane < kQuad; ++lane) {
      const std::array pair{fmt::format("{}[{}]", total, lane), fmt::format("{}[{}]", vector, lane)};
      code_.line("{} = {};", pair[0],
                 spell(dialect(), combiner_of(segment_.reducer), segment_.dtype, segment_.dtype, pair));
    }
  }

  std::string add_entries(Scope scope, const Expr& line, const Along& quad, const std::string& begin,
                          const std::string& end, int stride) const {
    std::string total = declare_identity("combined");
    code_.open("for (var entry = {}; entry < {}; entry += {})", begin, end, stride);
    scope.bind(ids_in(segment_.bound), scope.adopt_index(Depth, entries_, {"entry"}));
    const std::string lanes = declare_identity("lanes");
    write_quad(scope, {tile_.lines.axes, line}, quad, {.outputs = {{segment_.operands[0], {lanes, segment_.dtype}}}});
    add_in(total, lanes);
    code_.close();
    return total;
  }

  Part& part_;
  Code& code_;
  const Tile& tile_;
  const Term& segment_;
  Expr entries_;
};

/// The products' sums, for a tile of their columns.
Results multiply_rows(const Task& task, Part& part, Scope& scope, const Tile& tile, TermId segment) {
  const Nest& nest = task.nest;
  const DType dtype = std::ranges::find(nest.terms, TermKind::Contract, &Term::kind)->dtype;
  // Rows of another type than the products' are joined in memory of their own.
  const i64 taken =
      kListBytes + (nest.terms[segment].dtype != dtype
                        ? kThreads * std::max<i64>(bytes_of(nest.terms[segment].dtype, kQuad), kVectorBytes)
                        : 0);
  const i64 room = (abilities_of(task).workgroup_bytes - taken) / static_cast<i64>(bytes_of(dtype, kQuad));
  const IndexSet features = nest.terms[segment].free & ~nest.outer();
  Results results;
  std::vector<TermId> fed;
  for (TermId id = 0; id < std::ssize(nest.terms); ++id) {
    if (nest.terms[id].kind != TermKind::Contract) continue;
    results[id] = declare_sums(part.code, tile, fmt::format("sums{}", id), dtype);
    if (needed_terms(nest, nest.terms[id].operands)[segment]) {
      fed.push_back(id);
    } else {
      write_product(task, part, scope, tile, whole_product(task, id), results[id], room);
    }
  }
  Tile rows{{tile.grid.across, tile.grid.along, 1, 1}, tile.thread, tile.lines, {ids_in(features), 0}};
  const int width = rows.grid.width();
  const SegmentWriter writer(part, scope, rows, segment);
  Scope inside = scope;
  rows.columns.position = open_loop(inside, kChunk, "features", 0, ceil_div(nest.extent(features), width)) * width;
  const Results combined{{segment, writer.combine(inside, rows.columns.position)}};
  const Expr length = std::min<i64>(nest.extent(features).bounds().max, width);
  for (const TermId id : fed) {
    keep_as_operand(part, inside, rows, evaluate_in_tile(inside, rows, nest.terms[id].operands[0], dtype, combined),
                    dtype);
    write_product(task, part, inside, tile, {id, 0, rows.columns, length, width}, results[id], room);
  }
  part.code.close();
  return results;
}

IndexSet columns_of_tile(const Nest& nest) {
  const Term& segment = *std::ranges::find(nest.terms, TermKind::Segment, &Term::kind);
  return (nest.count(TermKind::Contract) > 0 ? nest.stores.front().axes : segment.free) & ~nest.outer();
}

}  // namespace

bool has_tiles_of_segments(const Nest& nest) {
  const IndexSet columns = columns_of_tile(nest);
  return nest.count(TermKind::Reduce) == 0 &&
         std::ranges::all_of(nest.stores, [&](const Store& store) { return contains(store.axes, columns); });
}

Part schedule_segments(const Task& task) {
  const Nest& nest = task.nest;
  const auto segment = std::ranges::find(nest.terms, TermKind::Segment, &Term::kind);
  const bool has_products = nest.count(TermKind::Contract) > 0;
  const IndexSet columns = columns_of_tile(nest);
  const int along = has_products ? kMostAlong : units_for(task, columns, kQuad, kMostAlong);
  const int quads =
      has_products ? units_for(task, columns, along * kQuad, task.target.segment_columns / (along * kQuad)) : 1;
  const Grid grid{kThreads / along, along, 1, quads};
  Part part{.kind = PartKind::Segment,
            .blocks = tiles_of(nest, grid, nest.rows, columns),
            .description = fmt::format("{} sparse rows, in tiles of {} x {}.", to_string(nest.extent(nest.rows)),
                                       grid.height(), grid.width())};
  PartScope top(task, part);
  const Work stored = all_stores(nest);
  const Tile tile =
      place_tile(top, grid, ids_in(nest.rows), order_axes(columns, contiguous_axis(task, columns, stored)));
  const auto id = static_cast<TermId>(segment - nest.terms.begin());
  const Results results =
      has_products ? multiply_rows(task, part, top.scope, tile, id)
                   : Results{{id, SegmentWriter(part, top.scope, tile, id).combine(top.scope, tile.columns.position)}};
  write_epilogue(part, top.scope, tile, results, stored.stores);
  return part;
}

}  // namespace fusile::webgpu
