#include "backend/gpu/segments/segments.h"

#include <algorithm>
#include <bit>

#include "backend/gpu/loops.h"
#include "backend/gpu/machine.h"
#include "backend/gpu/products/intrinsics.h"
#include "backend/gpu/segments/sparse_tile.h"
#include "backend/gpu/steps.h"
#include "nest/nest_builder.h"

namespace fusile {
namespace {

constexpr int kResidentBlocks = 3;
// The sums of a product need the registers of fewer blocks. While one multiplies, the other keeps the memory busy.
constexpr int kResidentBlocksBesideProducts = 2;
// Of the tile of sparse rows.
constexpr i64 kSparseTileBytes = 32 << 10;
constexpr int kMostSparseRows = 1024;
// Of features that are too many for a tile, or for one beside a product's operands.
constexpr std::array kSlabs{128, 64, 32};
// Fewer would not repay the search for a block's rows.
constexpr int kLeastEntriesOfTeam = 16;
// Several shares for each resident block even out what the weights miss.
constexpr int kSharesPerWorker = 6;
constexpr int kUnrolledStores = 4;

std::vector<TermId> terms_of_kind(const Nest& nest, TermKind kind) {
  std::vector<TermId> ids;
  for (TermId id = 0; id < std::ssize(nest.terms); ++id) {
    if (nest.terms[id].kind == kind) ids.push_back(id);
  }
  return ids;
}

struct SegmentPlan {
  SparseTilePlan tile;
  /// Of the products, if there are any.
  std::optional<Tiling> tiling;
  /// The rows of the nest that do not number the segments. Each point has blocks of its own.
  IndexSet batch = 0;
  bool is_one_slab = true;
  /// Without products, so has each slab of the features.
  Expr slabs = 1;
  /// Of the sparse rows.
  Expr shares;

  [[nodiscard]] int shared_bytes(const Task& task) const {
    return tile.shared_bytes(task) + (tiling ? tiling->part.shared_bytes : 0);
  }
};

/// The widest slab, and then the first tiling, that fit together.
void fit_beside_products(const Task& task, std::span<const TermId> products, SegmentPlan& plan) {
  const std::vector<Tiling> tilings = task.machine.product_intrinsics().tilings_beside_rows(task, products);
  std::vector<int> slabs{plan.tile.features.size};
  std::ranges::copy_if(kSlabs, std::back_inserter(slabs), [&](int slab) { return slab < plan.tile.features.size; });
  for (const int slab : slabs) {
    for (const Tiling& tiling : tilings) {
      plan.tile.features.size = slab;
      plan.tile.rows.size = tiling.shape.rows;
      plan.tiling = tiling;
      if (plan.shared_bytes(task) <= task.target.local_bytes) return;
    }
  }
  FUSILE_UNREACHABLE();
}

SegmentPlan plan_segments(const Task& task) {
  const Nest& nest = task.nest;
  const std::vector<TermId> products = terms_of_kind(nest, TermKind::Contract);
  SegmentPlan plan{.tile = {.segment = terms_of_kind(nest, TermKind::Segment).front()}};
  SparseTilePlan& tile = plan.tile;
  const Term& segment = nest.terms[tile.segment];
  const Work read = reading(segment.operands.front(), segment.dtype);
  const IndexSet features = segment.free & ~nest.outer();
  const i64 most = nest.extent(features).bounds().max;
  plan.batch = nest.outer() & ~segment.index.indices();
  tile.rows = {nest.axes_flattened_by(segment.index).value(), 0, "first_row", "share_begin", "share_end"};
  tile.features = {order_axes(features, contiguous_axis(task, features, read)),
                   most <= task.target.segment_columns ? static_cast<int>(most) : kSlabs.front(), "first_feature"};

  // A third of the memory may go to the vector that each thread carries over, and half of it to the lines.
  const auto element = static_cast<i64>(bytes_of(task.machine.dialect().shared_type(segment.dtype)));
  const i64 widest = std::min<i64>(task.target.local_bytes / 3 / kBlockThreads / element, kVectorBytes);
  tile.walk = plan_walk(task, tile.features.axes, read, static_cast<int>(widest));
  // A gather waits for memory twice, so many must be on their way. Beside products, fewer blocks must do that.
  const int vectors = task.machine.product_intrinsics().vectors_in_flight() / (products.empty() ? 2 : 1);
  tile.in_flight = std::max(vectors / static_cast<int>(ceil_divide(element * tile.walk.width, kVectorBytes)), 2);
  if (products.empty()) {
    const i64 line = element * tile.features.size;
    const i64 fitting = std::min(kSparseTileBytes / line, task.target.local_bytes / 2 / (line + i64{sizeof(i64)}));
    tile.rows.size = std::min(static_cast<int>(std::bit_floor(static_cast<unsigned>(fitting))), kMostSparseRows);
  } else {
    fit_beside_products(task, products, plan);
  }

  plan.is_one_slab = most <= tile.features.size;
  if (products.empty() && !plan.is_one_slab) plan.slabs = ceil_div(nest.extent(features), tile.features.size);
  const Expr rows = tile.rows.points(nest);
  const Expr repaying =
      ceil_div(nest.extent(segment.bound) + (kRowWeight * rows), i64{tile.teams()} * kLeastEntriesOfTeam);
  const Expr filling = ceil_div(i64{kSharesPerWorker} * task.target.workers, nest.extent(plan.batch) * plan.slabs);
  plan.shares = min(repaying, min(filling, rows));
  return plan;
}

/// The nest with its segment read from `buffer`, the tile. What follows the segment is then written like any other
/// code.
Nest reading_tile(const Nest& nest, const SegmentPlan& plan, int buffer) {
  const auto position_in = [&](const Side& side, bool is_whole) {
    Expr position = 0;
    for (const int axis : side.axes) position = (position * nest.variables[axis].extent) + nest.variable(axis);
    return is_whole ? position : mod(position, side.size);
  };
  const Side& features = plan.tile.features;
  const Expr offset = (position_in(plan.tile.rows, false) * features.size) + position_in(features, plan.is_one_slab);
  const VariableMap same = VariableMap::identity(nest);
  const Nest rewired = remap(nest, same, [&](TermId id, Term& term, NestBuilder& /*builder*/) {
    if (id == plan.tile.segment)
      term = {.kind = TermKind::Load, .dtype = term.dtype, .index = offset, .tensor = buffer};
  });
  return remap(rewired, same);  // Drops what only the segment needed.
}

class SegmentWriter {
 public:
  SegmentWriter(const Task& task, const SegmentPlan& plan, Part& part)
      : plan_(plan),
        part_(part),
        code_(part.code),
        kernel_(task.kernel),
        buffer_(static_cast<int>(kernel_.buffers.size())),
        nest_(reading_tile(task.nest, plan, buffer_)),
        task_{nest_, kernel_, task.target, task.typical_sizes, task.machine, task.cluster},
        entries_(task, part),
        results_(task_, part),
        tile_(entries_.scope, part, plan.tile) {
    kernel_.buffers.push_back({.dtype = task.nest.terms[plan.tile.segment].dtype});
    results_.scope.keep_on_chip(buffer_, plan.tile.walk.width, std::bind_front(&Shared::read, tile_.totals()));
  }

  void write() {
    const Side& rows = plan_.tile.rows;
    const std::array counts{plan_.shares, nest_.extent(plan_.batch), plan_.slabs};
    const std::vector<Expr> place = unflatten(entries_.block, counts);
    for (Scope* scope : {&entries_.scope, &results_.scope}) {
      scope->bind(ids_in(plan_.batch), scope->declare_index(Batch, counts[1], "batch", place[1]));
    }
    if (!plan_.tiling || plan_.is_one_slab) {
      plan_.tile.features.declare_first(entries_.scope, entries_.scope.index(place[2]));
    }
    tile_.declare_share(entries_.scope, place[0], plan_.shares);

    const DType type = index_type(rows.points(nest_));
    code_.open("for ({0} = {1} / {3}; max(row_tile * {3}, {1}) < {2}; row_tile++)",
               task_.machine.dialect().variable(type, "row_tile"), rows.begin, rows.end, rows.size);
    rows.declare_first(entries_.scope, "row_tile");
    results_.scope.adopt_index(Row, ceil_div(rows.points(nest_), rows.size), {"row_tile", type});
    tile_.locate(entries_.scope);
    if (plan_.tiling) {
      write_products(*plan_.tiling);
    } else {
      tile_.fill(entries_.scope);
      write_stores();
    }
    code_.close();
  }

 private:
  [[nodiscard]] bool reads_tile(TermId product) const {
    const std::vector<bool> needed = needed_terms(nest_, nest_.terms[product].operands);
    return needed[std::ranges::find(nest_.terms, buffer_, &Term::tensor) - nest_.terms.begin()];
  }

  [[nodiscard]] Gemm plan_products() const {
    Gemm gemm = plan_gemm(task_, terms_of_kind(nest_, TermKind::Contract), all_stores(nest_).stores);
    gemm.axes[0] = plan_.tile.rows.axes;
    gemm.along_rows = false;
    gemm.buffer_on_chip = buffer_;
    for (std::size_t n = 0; n < gemm.products.size(); ++n) {
      if (reads_tile(gemm.products[n])) gemm.depths[n] = plan_.tile.features.axes;
    }
    return gemm;
  }

  void write_products(const Tiling& tiling) {
    const Gemm gemm = plan_products();
    GemmTile tile(task_, gemm, tiling.shape, part_);
    tile.limit_rows(plan_.tile.rows.begin, plan_.tile.rows.end);
    const Side& columns = tile.sides()[1];
    Scope scope = results_.scope;
    const Expr column_tile = open_loop(scope, Column, "column_tile", 0, ceil_div(columns.points(nest_), columns.size));
    columns.declare_first(scope, scope.index(column_tile));
    // The sparse rows come first, while no sums take up the registers.
    if (plan_.is_one_slab) {
      code_.open("if ({} == 0)", columns.first);
      tile_.fill(entries_.scope);
      code_.close();
    }
    const std::unique_ptr<MainLoop> loop = std::get<Tiling::MakeLoop>(tiling.loop)(tile);
    for (std::size_t n = 0; n < gemm.products.size(); ++n) {
      loop->declare_sums(scope, n);
      if (plan_.is_one_slab || !reads_tile(gemm.products[n])) {
        loop->multiply(scope, n, std::nullopt);
        continue;
      }
      const Side& features = plan_.tile.features;
      Scope inside = scope;
      const Expr slab = open_loop(inside, Block, "slab", 0, ceil_div(features.points(nest_), features.size));
      features.declare_first(inside, inside.index(slab));
      tile_.fill(entries_.scope);
      loop->multiply(inside, n, MainLoop::Slab{slab * features.size, features.size});
      code_.close();
    }
    loop->finish(scope);
    write_barrier(scope);
    code_.close();
  }

  /// For the tile's lines that the block has taken on: their slab, or all of their columns.
  void write_stores() {
    std::map<IndexSet, Work> by_axes;
    for (const int store : all_stores(nest_).stores)
      by_axes[nest_.stores[store].axes & ~nest_.outer()].stores.push_back(store);
    for (const auto& entry : by_axes) {
      const Work& work = entry.second;
      Side along = plan_.tile.features;
      // A reduction along a line is one thread's loop.
      if (plan_.is_one_slab) along.axes = ids_in(nest_.count(TermKind::Reduce) == 0 ? entry.first : 0);
      const Walk walk = plan_walk(task_, along.axes, work);
      const Expr steps = plan_.is_one_slab ? walk.steps : along.size / walk.width;

      Scope scope = results_.scope;
      const Dialect& dialect = scope.dialect();
      const DType type = index_type(steps * plan_.tile.rows.size);
      const std::string count = scope.declare(type, "vectors", scope.index(steps, type));
      code_.append(dialect.unroll(kUnrolledStores));
      code_.open("for ({0} = {1}(first_line) * {2} + {1}(thread); piece < {1}(last_line) * {2}; piece += {3})",
                 dialect.variable(type, "piece"), dialect.type(type), count, kBlockThreads);
      const Expr piece = scope.adopt_index(InTile, steps * plan_.tile.rows.size, {"piece", type});
      const std::string line = scope.index(floor_div(piece, steps), DType::Int32);
      scope.bind(plan_.tile.rows.axes, plan_.tile.rows.enter(scope, Row, line, 1, Side::Beyond::Clamp).index);
      const Side::Entry step = plan_.is_one_slab ? Side::Entry{mod(piece, steps)}
                                                 : along.enter(scope, Column, scope.index(mod(piece, steps)),
                                                               walk.width, Side::Beyond::Flag);
      write_inside(scope, {step}, [&] {
        const IndexSet further = entry.first & ~set_of(along.axes);
        if (along.axes.empty()) scope.hoist(work.roots(nest_), further);
        scope.loop(further, [&](Scope& inside) { write_step(inside, walk, step.index, work); });
      });
      code_.close();
    }
  }

  const SegmentPlan& plan_;
  Part& part_;
  Code& code_;
  /// With a further buffer, for the tile, and the nest that reads it.
  Kernel kernel_;
  int buffer_;
  Nest nest_;
  Task task_;
  /// Of the nest as it was given, and of that one.
  PartScope entries_;
  PartScope results_;
  SparseTile tile_;
};

}  // namespace

Schedule schedule_segments(const Task& task) {
  SegmentPlan plan = plan_segments(task);
  Part shape{.kind = PartKind::Segment,
             .blocks = plan.shares * task.nest.extent(plan.batch) * plan.slabs,
             .shared_bytes = plan.shared_bytes(task)};
  shape.resident_blocks = std::clamp(static_cast<int>(task.target.local_bytes / shape.shared_bytes), 1,
                                     plan.tiling ? kResidentBlocksBesideProducts : kResidentBlocks);
  if (plan.tiling) shape.headers = plan.tiling->part.headers;
  const auto write = [task, plan = std::move(plan)](Part& part) {
    const SparseTilePlan& tile = plan.tile;
    begin_writing(part, fmt::format("{} sparse rows of {} columns, in tiles of {} x {}, with {} threads to an entry.",
                                    to_string(tile.rows.points(task.nest)), to_string(tile.features.points(task.nest)),
                                    tile.rows.size, tile.features.size, tile.vectors()));
    // The main loop's memory comes first.
    if (plan.tiling) part.shared_bytes = plan.tiling->part.shared_bytes;
    SegmentWriter(task, plan, part).write();
  };
  return {.part = std::move(shape), .write = write};
}

}  // namespace fusile
