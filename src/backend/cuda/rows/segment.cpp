// A nest with a Segment term. A block goes through its share of the rows in tiles: it combines their entries into
// shared memory (device/segment.cuh), multiplies that if the nest has products (device/tile.cuh), and writes the
// stores.
//
// Once a term lies in a tile, it is replaced by a load from a further buffer, so that the code which follows it is
// written like any other.
#include <algorithm>
#include <array>
#include <bit>

#include "backend/cuda/dialect.h"
#include "backend/cuda/products/contract_plan.h"
#include "nest/nest_builder.h"

namespace fusile::cuda {
namespace {

// A gather waits for memory twice, so many must be on their way: each thread has so many vectors of 16 bytes.
constexpr int kVectorsInFlight = 8;
constexpr int kResidentBlocks = 3;
// The sums of a product need the registers of fewer blocks. While one multiplies, the other keeps the memory busy.
constexpr int kVectorsInFlightBesideProducts = 16;
constexpr int kResidentBlocksBesideProducts = 2;
// Of the tile of sparse rows.
constexpr int kTileBytes = 32 << 10;
constexpr int kMostRows = 1024;
constexpr int kUsualColumns = 128;
// Writing a row, and its part of a product, take as long as reading this many entries.
constexpr int kRowWeight = 2;
// Fewer would not repay the search for a block's rows.
constexpr int kLeastEntriesOfTeam = 16;
// Several shares for each resident block even out what the weights miss.
constexpr int kSharesPerWorker = 6;
// A short ring leaves more room to the cache.
constexpr int kStepBytes = 64;
constexpr int kSlots = 2;
// As in device/tile.cuh.
constexpr int kOuterPadding = 8;

Expr flat_index(const Nest& nest, std::span<const int> axes) {
  Expr position = 0;
  for (const int axis : axes) position = (position * nest.variables[axis].extent) + nest.variable(axis);
  return position;
}

std::vector<TermId> terms_of_kind(const Nest& nest, TermKind kind) {
  std::vector<TermId> ids;
  for (TermId id = 0; id < std::ssize(nest.terms); ++id) {
    if (nest.terms[id].kind == kind) ids.push_back(id);
  }
  return ids;
}

/// For where shared memory is short. The last fits every GPU.
constexpr std::array<ContractPlan, 4> kSmallerTiles{{{16, 32, 2, 4}, {16, 16, 2, 4}, {16, 32, 1, 8}, {16, 16, 1, 8}}};

/// The narrowest tile that has all the columns, so that the entries are combined only once.
ContractPlan plan_warps(const Expr& columns) {
  const std::array<ContractPlan, 4> plans{{{16, 16, 4, 2}, {16, 32, 4, 2}, {32, 32, 2, 4}, {32, 32, 1, 8}}};
  if (!columns.is_constant()) return plans[2];
  const auto* found =
      std::ranges::find_if(plans, [&](const ContractPlan& plan) { return columns.constant_part() <= plan.columns(); });
  return found != plans.end() ? *found : plans.back();
}

class SegmentWriter {
 public:
  /// `warps` is the tile of the products, in place of the usual one.
  SegmentWriter(const Task& task, Part& part, const std::optional<ContractPlan>& warps)
      : task_(task),
        nest_(task.nest),
        part_(part),
        code_(part.code),
        segment_(nest_.terms[terms_of_kind(nest_, TermKind::Segment).front()]),
        products_(terms_of_kind(nest_, TermKind::Contract)),
        kernel_(task.kernel),
        rows_{.axes = nest_.axes_flattened_by(segment_.index).value(), .first = "first_row"},
        batch_(nest_.outer() & ~segment_.index.indices()) {
    plan_tile(warps);
  }

  void write() {
    write_share();
    const std::string_view row_type = dialect().type(index_type(rows_.points(nest_)));
    code_.open("for ({0} first_row = share.begin / {1} * {1}; first_row < share.end; first_row += {1})", row_type,
               rows_.size);
    code_.line("const i32 first_line = max(share.begin - first_row, i64(0));");
    code_.line("const i32 last_line = min(share.end - first_row, i64({}));", rows_.size);
    code_.line("tile.locate(first_row, first_line, last_line, entries_of);");
    if (products_.empty()) {
      features_.declare_first(*scope_, fmt::format("block % ({})", scope_->index(chunks())));
      write_fill();
      write_stores(with_tile(), is_one_slab() ? nullptr : &features_);
    } else {
      write_products();
    }
    code_.close();
  }

 private:
  [[nodiscard]] Work reading() const { return {.outputs = {{segment_.operands.front(), {"lanes", segment_.dtype}}}}; }
  [[nodiscard]] Expr entries() const { return nest_.extent(segment_.bound); }
  [[nodiscard]] bool is_one_slab() const { return features_.points(nest_).bounds().max <= features_.size; }
  [[nodiscard]] int vectors() const { return features_.size / walk_.width; }
  [[nodiscard]] int teams() const { return kBlockThreads / vectors(); }
  /// Without products, each slab of the features has blocks of its own.
  [[nodiscard]] Expr chunks() const {
    return products_.empty() && !is_one_slab() ? ceil_div(features_.points(nest_), features_.size) : 1;
  }

  void plan_tile(const std::optional<ContractPlan>& warps) {
    const IndexSet axes = segment_.free & ~nest_.outer();
    features_ = {.axes = order_axes(axes, contiguous_axis(task_, axes, reading())), .first = "first_feature"};
    walk_ = plan_walk(nest_, features_.axes, reading());
    const i64 most = features_.points(nest_).bounds().max;
    features_.size = most <= task_.target.segment_columns ? static_cast<int>(most) : kUsualColumns;
    if (products_.empty()) {
      const auto fitting = static_cast<unsigned>(kTileBytes / bytes_of(segment_.dtype, features_.size));
      rows_.size = std::min(static_cast<int>(std::bit_floor(fitting)), kMostRows);
      return;
    }
    columns_ = {.axes = ids_in(nest_.terms[products_.front()].free & ~nest_.outer()), .first = "first_column"};
    warps_ = warps.value_or(plan_warps(columns_.points(nest_)));
    rows_.size = warps_.rows();
    columns_.size = warps_.columns();
  }

  /// A scope of `nest`, at the block's point of the batch.
  [[nodiscard]] Scope scope_of(const Nest& nest) const {
    Scope scope(nest, dialect(), code_);
    scope.bind(ids_in(batch_), scope.adopt_index(Batch, nest_.extent(batch_), {"batch"}));
    return scope;
  }

  void write_share() {
    const Expr rows = rows_.points(nest_);
    const Expr others = nest_.extent(batch_) * chunks();
    const Expr shares = min(ceil_div(entries() + (kRowWeight * rows), i64{teams()} * kLeastEntriesOfTeam),
                            min(ceil_div(i64{kSharesPerWorker} * task_.target.workers, others), rows));
    part_.blocks = shares * others;
    code_.comment(fmt::format("{} sparse rows of {} columns, in tiles of {} x {}, with {} threads to an entry.",
                              to_string(rows), to_string(features_.points(nest_)), rows_.size, features_.size,
                              vectors()));
    IndexPrinter sizes(dialect(), code_);
    code_.line("const i32 batch = block % ({}) / ({});", sizes.print(others).text, sizes.print(chunks()).text);
    scope_ = scope_of(nest_);

    const DType row_type = index_type(rows);
    code_.open("const auto entries_of = [&]({})", dialect().variable(row_type, "row"));
    Scope at_row = *scope_;
    at_row.bind(rows_.axes, at_row.adopt_index(Row, rows, {"row", row_type}));
    const std::string begin = at_row.value(segment_.operands[1]);
    code_.line("return Span{{{}, {}}};", begin, at_row.value(segment_.operands[2]));
    code_.close(";");
    code_.line("const Span share = share_of_rows<{}>(block / ({}), {}, {}, entries_of);", kRowWeight,
               scope_->index(others), scope_->index(shares), scope_->index(rows));
    code_.line("if (share.begin >= share.end) return;");

    const auto vector_bytes = static_cast<int>(bytes_of(segment_.dtype, walk_.width));
    const int in_flight = products_.empty() ? kVectorsInFlight : kVectorsInFlightBesideProducts;
    code_.line("using Sparse = SegmentTile<{}, {}, {}, {}, {}, {}>;", dialect().type(segment_.dtype),
               dialect().type(index_type(entries())), rows_.size, vectors(), walk_.width,
               std::max(in_flight * kVectorBytes / std::max(vector_bytes, kVectorBytes), 2));
    const i64 bytes = (i64{rows_.size + teams()} * vectors() * vector_bytes) +
                      static_cast<i64>(bytes_of(index_type(entries()), rows_.size + 1 + teams()));
    const i64 reserved = round_up(bytes + kVectorBytes, kVectorBytes);
    const int offset = products_.empty() ? 0 : plan_products();
    part_.shared_bytes = offset + static_cast<int>(reserved);
    code_.line("static_assert(sizeof(Sparse) <= {});", reserved);
    code_.line("Sparse& tile = *reinterpret_cast<Sparse*>(shared_memory + {});", offset);
  }

  /// Fills the tile with the slab from `first_feature` on.
  void write_fill() {
    const DType entry_type = index_type(entries());
    const std::string_view type = dialect().type(segment_.dtype);
    code_.open("const auto read = [&]({}, i32 vector)", dialect().variable(entry_type, "entry"));
    Scope scope = *scope_;
    scope.bind(ids_in(segment_.bound), scope.adopt_index(Depth, entries(), {"entry", entry_type}));
    const Expr step = features_.enter(scope, Column, "vector", walk_.width, Side::Beyond::Clamp).index;
    code_.line("{} lanes;", vector_type(type, walk_.width));
    write_step(scope, walk_, step, reading());
    code_.line("return lanes;");
    code_.close(";");
    const std::array<std::string, 2> pair{"a", "b"};
    code_.line("tile.fill(first_line, last_line, {1}, read, []({0} a, {0} b) -> {0} {{ return {2}; }});", type,
               dialect().literal(segment_.dtype, identity_of(segment_.reducer, segment_.dtype)),
               spell(dialect(), combiner_of(segment_.reducer), segment_.dtype, segment_.dtype, pair));
  }

  /// A tile in shared memory as a buffer, which is indexed by the whole tensor's rows and columns.
  struct View {
    int buffer = 0;
    const Side* columns = nullptr;
    int pitch = 0;
  };

  View add_view(DType dtype, const Side& columns, int pitch) {
    kernel_.buffers.push_back({.dtype = dtype});
    return {static_cast<int>(kernel_.buffers.size()) - 1, &columns, pitch};
  }

  void declare(const View& view, std::string_view start) {
    code_.line("const {0}* const {1} = reinterpret_cast<const {0}*>({2}) - (i64(first_row) * {3} + {4});",
               stored_type(kernel_.buffers[view.buffer].dtype), buffer_name(view.buffer), start, view.pitch,
               view.columns->first);
  }

  [[nodiscard]] Nest with_views(const Nest& nest, const std::map<TermId, View>& views) const {
    const VariableMap same = VariableMap::identity(nest);
    const Nest rewired = remap(nest, same, [&](TermId id, Term& term, NestBuilder& /*builder*/) {
      const auto view = views.find(id);
      if (view == views.end()) return;
      const auto& [buffer, columns, pitch] = view->second;
      const Expr offset = (flat_index(nest, rows_.axes) * pitch) + flat_index(nest, columns->axes);
      term = {.kind = TermKind::Load, .dtype = term.dtype, .index = offset, .tensor = buffer};
    });
    return remap(rewired, same);  // Drops what only the replaced terms needed.
  }

  /// The nest, with the segments read from the tile.
  const Nest& with_tile() {
    if (!tiled_) {
      tile_view_ = add_view(segment_.dtype, features_, features_.size);
      tiled_ = with_views(nest_, {{terms_of_kind(nest_, TermKind::Segment).front(), tile_view_}});
    }
    if (products_.empty()) declare(tile_view_, "tile.totals");
    return *tiled_;
  }

  [[nodiscard]] bool reads_tile(const TiledProduct& product) const {
    const std::vector<bool> needed = needed_terms(*tiled_, std::array{product.operands[0].term});
    for (TermId id = 0; id < std::ssize(needed); ++id) {
      if (needed[id] && tiled_->terms[id].tensor == tile_view_.buffer) return true;
    }
    return false;
  }

  [[nodiscard]] int result_pitch() const {
    return columns_.size + static_cast<int>(kVectorBytes / bytes_of(nest_.terms[products_.front()].dtype));
  }
  [[nodiscard]] int result_bytes() const {
    return static_cast<int>(bytes_of(nest_.terms[products_.front()].dtype, i64{rows_.size} * result_pitch()));
  }

  /// Returns the bytes of the ring, which afterwards holds the results.
  int plan_products() {
    const Nest& nest = with_tile();
    const Task task{nest, kernel_, task_.target, task_.typical_sizes, task_.machine, task_.cluster};
    int bytes = static_cast<int>(products_.size()) * result_bytes();
    for (const TermId id : terms_of_kind(nest, TermKind::Contract)) {
      TiledProduct product = plan_tiled_product(task, id, {rows_, columns_}, depth_order(task, nest.terms[id]));
      if (reads_tile(product)) {
        product = plan_tiled_product(task, id, {rows_, columns_}, features_.axes);
        product.operands[0].transfer = Transfer::Compute;
      }
      int slot = 0;
      for (const int side : {0, 1}) {
        const int outer = side == 0 ? rows_.size : columns_.size;
        slot += product.operands[side].along_depth ? outer * (kStepBytes + kVectorBytes)
                                                   : (outer + kOuterPadding) * kStepBytes;
      }
      bytes = std::max(bytes, kSlots * slot);
      tiled_products_.push_back(std::move(product));
    }
    return bytes;
  }

  void write_products() {
    code_.line("using Warps = WarpGrid<{}, {}, {}, {}>;", warps_.warp_rows, warps_.warp_columns, warps_.down,
               warps_.across);
    const Expr columns = columns_.points(nest_);
    code_.open("for ({} first_column = 0; first_column < {}; first_column += {})", dialect().type(index_type(columns)),
               Scope(*scope_).index(columns), columns_.size);
    // The sparse rows come first, while no sums take up the registers.
    if (is_one_slab()) {
      code_.line("constexpr i32 first_feature = 0;");
      code_.open("if (first_column == 0)");
      write_fill();
      code_.close();
    }
    for (const TiledProduct& product : tiled_products_) write_product(product);

    std::map<TermId, View> results;
    for (const TiledProduct& product : tiled_products_) {
      const DType dtype = tiled_->terms[product.term].dtype;
      const std::string name = fmt::format("product{}", product.term);
      code_.line("const Tile<{}, {}, {}, Along::Columns> {}{{{}}};", dialect().type(dtype), rows_.size, columns_.size,
                 name, results.size() * result_bytes());
      code_.line("sums{}.write({});", product.term, name);
      declare(results[product.term] = add_view(dtype, columns_, result_pitch()), name + ".at(0, 0)");
    }
    code_.line("__syncthreads();");
    write_stores(with_views(*tiled_, results), &columns_);
    code_.line("__syncthreads();");
    code_.close();
  }

  void write_product(const TiledProduct& product) {
    const TermId id = product.term;
    const Side depth{product.depth, kStepBytes / product.element_bytes(), "first_depth"};
    const std::array sides{rows_, columns_};
    const Scope scope = scope_of(*tiled_);
    declare_sums(scope, product, sides, depth);
    const std::string steps = Scope(scope).index(ceil_div(depth.points(nest_), depth.size));
    std::string range = fmt::format("i64(0), i64({})", steps);
    const bool has_slabs = reads_tile(product) && !is_one_slab();
    if (has_slabs) {
      const Expr features = features_.points(nest_);
      code_.open("for ({} first_feature = 0; first_feature < {}; first_feature += {})",
                 dialect().type(index_type(features)), Scope(scope).index(features), features_.size);
      write_fill();
      range = fmt::format("i64(first_feature / {0}), min(i64(first_feature + {1}) / {0}, i64({2}))", depth.size,
                          features_.size, steps);
    } else {
      code_.open("/* the whole depth */");
    }
    if (reads_tile(product)) declare(tile_view_, "tile.totals");
    declare_reads(scope, product, sides, depth);
    code_.line("multiply<Left{0}, Right{0}, {1}>(sums{0}, {2}, read_left{0}, read_right{0});", id, kSlots, range);
    code_.close();
  }

  /// Those of the tile's lines that the block has taken on, at `columns` or, without them, at all.
  void write_stores(const Nest& nest, const Side* columns) {
    std::map<IndexSet, Work> by_axes;
    for (int store = 0; store < std::ssize(nest.stores); ++store)
      by_axes[nest.stores[store].axes].stores.push_back(store);
    for (const auto& [axes, work] : by_axes) {
      const IndexSet within = axes & ~nest.outer();
      std::vector<int> walked;
      if (columns != nullptr) {
        walked = columns->axes;
      } else if (nest.count(TermKind::Reduce) == 0) {
        walked = ids_in(within);
      }
      const Walk walk = plan_walk(nest, walked, work);
      const Expr steps = columns != nullptr ? columns->size / walk.width : walk.steps;
      Scope scope = scope_of(nest);
      const DType type = index_type(steps * rows_.size);
      const std::string count = fmt::format("({})", scope.index(steps, type));
      code_.line("#pragma unroll 4");
      code_.open("for ({0} n = first_line * {1} + thread; n < last_line * {1}; n += {2})", dialect().type(type), count,
                 kBlockThreads);
      code_.line("const i32 line = wrapping(n) / {};", count);
      code_.line("{} = wrapping(n) % {};", dialect().constant(type, "vector"), count);
      scope.bind(rows_.axes, rows_.enter(scope, Row, "line", 1, Side::Beyond::Flag).index);
      const Side::Entry step = columns != nullptr
                                   ? columns->enter(scope, Column, "vector", walk.width, Side::Beyond::Flag)
                                   : Side::Entry{scope.adopt_index(Column, steps, {"vector", type})};
      if (!step.is_beyond.empty()) code_.line("if ({}) continue;", step.is_beyond);
      const IndexSet further = within & ~set_of(walked);
      if (walked.empty()) scope.hoist(work.roots(nest), further);
      scope.loop(further, [&](Scope& inside) { write_step(inside, walk, step.index, work); });
      code_.close();
    }
  }

  const Task& task_;
  const Nest& nest_;
  Part& part_;
  Code& code_;
  const Term& segment_;
  std::vector<TermId> products_;
  /// With a buffer for each view.
  Kernel kernel_;

  Side rows_;
  /// The rows of the nest that do not number the segments. Each point has blocks of its own.
  IndexSet batch_;
  /// The columns of the sparse rows, of which the tile holds a slab, and those of the products.
  Side features_;
  Side columns_;
  Walk walk_;
  ContractPlan warps_;

  std::optional<Scope> scope_;
  View tile_view_;
  std::optional<Nest> tiled_;
  std::vector<TiledProduct> tiled_products_;
};

}  // namespace

Part schedule_segments(const Task& task) {
  const auto write = [&](const std::optional<ContractPlan>& warps) {
    Part written{.kind = PartKind::Segment, .headers = {"segment.cuh"}};
    SegmentWriter(task, written, warps).write();
    return written;
  };
  Part part = write(std::nullopt);
  for (const ContractPlan& smaller : kSmallerTiles) {
    if (part.shared_bytes > task.target.local_bytes) part = write(smaller);
  }
  const int products = task.nest.count(TermKind::Contract);
  if (products > 0) part.headers.insert(part.headers.end(), {"fma.cuh", "mma.cuh"});
  const auto fitting = static_cast<int>(task.target.local_bytes / part.shared_bytes);
  part.resident_blocks = std::clamp(fitting, 1, products > 0 ? kResidentBlocksBesideProducts : kResidentBlocks);
  return part;
}

}  // namespace fusile::cuda
