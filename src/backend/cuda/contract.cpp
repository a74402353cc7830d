// A block computes one tile of each product, one after the other, into shared memory; the main loop is in
// device/tile.cuh. What varies is written here: the functions that read the operands, and the epilogue.
#include <algorithm>
#include <array>

#include "backend/cuda/dialect.h"
#include "backend/cuda/walk.h"
#include "fusion/operands.h"

namespace fusile::cuda {
namespace {

struct TileShape {
  int rows;
  int columns;
};

constexpr std::array<TileShape, 4> kTileShapes{{{128, 128}, {128, 64}, {kUsualTileSide, kUsualTileSide}, {32, 32}}};
// What one step of the main loop reads of the larger operand: two vectors for each thread.
constexpr int kStepBytes = 2 * kBlockThreads * kVectorBytes;
// Two steps of two operands, and at most a quarter more for padding.
constexpr int kStagingBytes = 2 * 2 * kStepBytes * 5 / 4;
// Every GPU since sm_80 gives a block this much, and an H100 fits two such blocks on a multiprocessor.
constexpr int kMaxSharedBytes = 96 * 1024;

// A product is thin with fewer rows or columns than this, and shallow up to this depth.
constexpr int kThinSide = 8;
constexpr int kShallowDepth = 64;

/// Where the products' tiles lie in shared memory. Each product's operands are staged from its own offset on.
struct SharedLayout {
  std::vector<int> offsets;
  int bytes = 0;
};

SharedLayout lay_out(const Nest& nest, const Stage& stage, TileShape tile) {
  SharedLayout layout;
  int offset = 0;
  for (const TermId id : stage.results) {
    const auto elements = static_cast<int>(bytes_of(nest.terms[id].dtype, i64{tile.rows} * tile.columns));
    const int padded = elements + (std::max(tile.rows, tile.columns) * kVectorBytes);
    layout.offsets.push_back(offset);
    layout.bytes = std::max(layout.bytes, offset + std::max(padded, kStagingBytes));
    offset += padded;
  }
  return layout;
}

/// The largest tile that fits, is mostly filled, and leaves few multiprocessors without one.
TileShape choose_tile(const Task& task, const Stage& stage) {
  const Nest& nest = task.nest;
  const Expr rows = nest.extent(nest.rows);
  const Expr columns = nest.extent(stage.axes);
  const auto suits = [&](TileShape tile) {
    const double tiles = task.points(nest.batch) * task.typical(ceil_div(rows, tile.rows)) *
                         task.typical(ceil_div(columns, tile.columns));
    return lay_out(nest, stage, tile).bytes <= kMaxSharedBytes && 2 * task.typical(rows) > tile.rows &&
           2 * task.typical(columns) > tile.columns && tiles >= 0.75 * task.target.workers;
  };
  return *std::find_if(kTileShapes.begin(), kTileShapes.end() - 1, suits);
}

/// The rows or the columns of the products.
struct Side {
  ScheduleIndex id;
  std::string name;
  IndexSet axes = 0;
  /// The outermost first.
  std::vector<int> order;
  int tile_size = 0;
  /// Which tile along this side the block has.
  Expr tile;
};

/// Vectors run along one side of a tile. The other side is walked point by point.
Walk walk_across(const Nest& nest, std::vector<int> axes) { return plan_walk(nest, std::move(axes), {}, 1); }

class TileWriter {
 public:
  TileWriter(const Task& task, Scope& scope, Side rows, Side columns)
      : task_(task),
        nest_(task.nest),
        scope_(scope),
        code_(scope.code()),
        sides_{std::move(rows), std::move(columns)} {}

  /// `result` names the product's tile.
  void write_product(const Term& product, const std::string& result) {
    const DType dtype = multiplied_type(product);
    const int step_depth =
        kStepBytes / static_cast<int>(bytes_of(dtype, std::max(sides_[0].tile_size, sides_[1].tile_size)));
    std::array<Work, 2> reads;
    for (int side = 0; side < 2; ++side) {
      reads[side].outputs[operand_of(nest_, product, side)] = {"lanes", dtype};
    }
    // The operands must agree on the order of the depth.
    int innermost = contiguous_axis(task_, product.bound, reads[0]);
    if (innermost < 0) innermost = contiguous_axis(task_, product.bound, reads[1]);
    const SummedAxes depth{.axes = product.bound,
                           .order = order_axes(product.bound, innermost),
                           .points = nest_.extent(product.bound),
                           .step = step_depth};

    const std::string steps = scope_.index(ceil_div(depth.points, step_depth), index_type(depth.points));
    code_.open("/* {} */", result);
    write_operand("Left", "read_left", sides_[0], depth, reads[0]);
    write_operand("Right", "read_right", sides_[1], depth, reads[1]);
    code_.line("multiply<{}<Left, Right>, {}>({}, read_left, read_right, {});", is_half(dtype) ? "MmaSums" : "FmaSums",
               kStagingBytes, steps, result);
    code_.close();
  }

  /// The stores of `work` share their axes. Its inputs are the products, by the names of their tiles.
  void write_epilogue(Work work, bool along_rows) {
    const Side& along = sides_[along_rows ? 0 : 1];
    const Side& across = sides_[along_rows ? 1 : 0];
    const Walk walk = plan_walk(nest_, along.order, work);
    const int line_vectors = along.tile_size / walk.width;
    const int vectors = line_vectors * across.tile_size;

    Scope scope = scope_;
    code_.line("#pragma unroll 4");
    code_.open("for (i32 n = thread; n < {}; n += {})", vectors, kBlockThreads);
    const Expr n = scope.adopt_index(InTile, vectors, {"n"});
    const Expr line = floor_div(n, line_vectors);
    const Expr vector = mod(n, line_vectors);
    const auto enter = [&](const Side& side, const Expr& steps, int per_tile, const Expr& within) {
      const Expr wanted = (side.tile * per_tile) + within;
      if (!exact_div(steps, per_tile)) code_.line("if ({} >= {}) continue;", scope.index(wanted), scope.index(steps));
      return scope.declare_index(side.id, steps, side.name, wanted);
    };
    scope.bind(across.order, enter(across, nest_.extent(across.axes), across.tile_size, line));
    const Expr step = enter(along, walk.steps, line_vectors, vector);

    const std::array place{scope.index(line), scope.index(vector * walk.width)};
    for (auto& [id, lanes] : work.inputs) {
      const std::string tile = std::exchange(lanes.name, code_.fresh(fmt::format("v{}", id)));
      code_.line("const auto {} = load<{}>({}.at({}, {}));", lanes.name, walk.width, tile, place[along_rows ? 1 : 0],
                 place[along_rows ? 0 : 1]);
    }
    const IndexSet other_axes = nest_.stores[work.stores.front()].axes & ~(nest_.outer() | sides_[1].axes);
    scope.loop(other_axes, [&](Scope& inside) { write_step(inside, walk, step, work); });
    code_.close();
  }

 private:
  /// The axes that a product sums over.
  struct SummedAxes {
    IndexSet axes;
    std::vector<int> order;
    Expr points;
    /// The points that one step of the main loop takes.
    int step;
  };

  /// Declares the operand's type and the function that reads it, as device/tile.cuh wants them.
  void write_operand(std::string_view type, std::string_view function, const Side& side, const SummedAxes& depth,
                     const Work& read) {
    const DType dtype = read.outputs.begin()->second.dtype;
    const int innermost = contiguous_axis(task_, side.axes | depth.axes, read);
    const bool along_depth = innermost < 0 || contains(depth.axes, index_bit(innermost));
    const int max_width = kVectorBytes / static_cast<int>(bytes_of(dtype));
    const Walk outer_walk =
        along_depth ? walk_across(nest_, side.order) : plan_walk(nest_, side.order, read, max_width);
    const Walk depth_walk =
        along_depth ? plan_walk(nest_, depth.order, read, max_width) : walk_across(nest_, depth.order);
    const Walk& along = along_depth ? depth_walk : outer_walk;
    code_.line("using {} = Operand<{}, {}, {}, Along::{}, {}>;", type, dialect().type(dtype), side.tile_size,
               depth.step, along_depth ? "Columns" : "Rows", along.width);

    Scope scope = scope_;
    const DType depth_type = index_type(depth.points);
    code_.open("const auto {} = [&](i32 outer, {})", function, dialect().variable(depth_type, "depth"));
    code_.line("{} lanes{{}};", vector_type(dialect().type(dtype), along.width));
    // Past the last row or column, any value will do: the epilogue skips it. Past the depth, it must be zero.
    const int per_tile = side.tile_size / outer_walk.width;
    const Expr wanted = (side.tile * per_tile) + scope.adopt_index(InTile, per_tile, {"outer"});
    const Expr outer =
        scope.declare_index(side.id, outer_walk.steps, side.name,
                            exact_div(outer_walk.steps, per_tile) ? wanted : min(wanted, outer_walk.steps - 1));
    if (!exact_div(depth.points, depth.step))
      code_.line("if (depth >= {}) return lanes;", scope.index(depth_walk.steps));
    const Expr inner = scope.adopt_index(Depth, depth_walk.steps, {"depth", depth_type});
    scope.bind(along_depth ? side.order : depth.order, along_depth ? outer : inner);
    write_step(scope, along, along_depth ? inner : outer, read);
    code_.line("return lanes;");
    code_.close(";");
  }

  const Task& task_;
  const Nest& nest_;
  Scope& scope_;
  Code& code_;
  std::array<Side, 2> sides_;
};

}  // namespace

bool deserves_tiles(const Task& task, const Stage& stage) {
  return std::min(task.points(task.nest.rows), task.points(stage.axes)) >= kThinSide ||
         std::ranges::any_of(stage.results,
                             [&](TermId id) { return task.points(task.nest.terms[id].bound) > kShallowDepth; });
}

Part schedule_contract(const Task& task, const Stage& stage, std::span<const int> stores) {
  const Nest& nest = task.nest;
  const TileShape tile = choose_tile(task, stage);
  const SharedLayout layout = lay_out(nest, stage, tile);
  const std::array tiles{nest.extent(nest.batch), ceil_div(nest.extent(nest.rows), tile.rows),
                         ceil_div(nest.extent(stage.axes), tile.columns)};
  const int innermost = contiguous_axis(task, nest.rows | stage.axes, {.stores = {stores.begin(), stores.end()}});
  const bool along_rows = innermost >= 0 && contains(nest.rows, index_bit(innermost));

  // A product waits at a barrier in every step, so a multiprocessor needs a second block to turn to.
  Part part{.kind = PartKind::Contract,
            .blocks = product(tiles),
            .shared_bytes = layout.bytes,
            .resident_blocks = 2,
            .headers = {"fma.cuh", "mma.cuh"}};
  auto [scope, block, thread] = PartScope(nest, part);
  part.code.comment(fmt::format("Products of {} rows and {} columns, in tiles of {} x {}.",
                                to_string(nest.extent(nest.rows)), to_string(nest.extent(stage.axes)), tile.rows,
                                tile.columns));
  const std::vector<Expr> place = unflatten(block, tiles);
  if (nest.batch != 0) scope.bind(ids_in(nest.batch), scope.declare_index(Batch, tiles[0], "batch", place[0]));
  // Printing the tile's place here declares its divisions, once and outside the main loop.
  scope.index(place[1]);
  scope.index(place[2]);
  TileWriter writer(task, scope, {Row, "row", nest.rows, order_axes(nest.rows, innermost), tile.rows, place[1]},
                    {Column, "column", stage.axes, order_axes(stage.axes, innermost), tile.columns, place[2]});

  Work products;
  for (std::size_t n = 0; n < stage.results.size(); ++n) {
    const Term& term = nest.terms[stage.results[n]];
    const Work::Lanes result{fmt::format("product{}", stage.results[n]), term.dtype};
    part.code.line("");
    part.code.line("const Tile<{}, {}, {}, Along::{}> {}{{{}}};", dialect().type(result.dtype), tile.rows, tile.columns,
                   along_rows ? "Rows" : "Columns", result.name, layout.offsets[n]);
    writer.write_product(term, result.name);
    products.inputs[stage.results[n]] = result;
  }

  std::map<IndexSet, Work> epilogues;
  for (const int store : stores) {
    epilogues.try_emplace(nest.stores[store].axes, products).first->second.stores.push_back(store);
  }
  for (const auto& [axes, work] : epilogues) {
    part.code.line("");
    writer.write_epilogue(work, along_rows);
  }
  return part;
}

}  // namespace fusile::cuda
