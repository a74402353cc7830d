#include "backend/cuda/rows/transposing_map.h"

#include <algorithm>
#include <array>

#include "backend/cuda/dialect.h"

namespace fusile::cuda {
namespace {

// Along a shorter axis, the cache makes up for strided accesses.
constexpr double kShortestTransposedAxis = 16;
// What a thread holds of the loads that it transposes.
constexpr int kMostTransposedBytes = 256;
// And what it needs in flight, in no more loads than this.
constexpr int kBytesInFlight = 64;
constexpr int kMostTransposedLoads = 16;
// By `Kernel::schedule`: what the threads of a warp write side by side. The less it is, the more they read.
constexpr std::array kWrittenBytes{64, 128, 32};

struct Transposition {
  Walk written;
  Walk read;
  std::vector<TermId> loads;
  int writing_threads = 1;
  /// The steps that a thread takes through `read`.
  int turns = 1;
};

std::optional<Transposition> find_transposition(const Task& task, IndexSet axes, const Work& work) {
  const Nest& nest = task.nest;
  if (std::ranges::any_of(nest.terms, &Term::is_loop)) return std::nullopt;
  const Store& store = nest.stores[work.stores.front()];
  const std::vector<int> ids = ids_in(axes);
  const auto along = std::ranges::find_if(ids, [&](int axis) { return nest.stride(store.offset, axis) == Expr(1); });
  if (along == ids.end()) return std::nullopt;

  Work strided;
  i64 element_bytes = 0;
  for (const TermId id : vector_loads(nest, {.axes = {*along}}, work)) {
    const Term& load = nest.terms[id];
    const std::optional<Expr> stride = nest.stride(load.index, *along);
    if (!stride || task.typical(*stride) < kShortestTransposedAxis) continue;
    strided.outputs[id] = {.dtype = lane_type(load)};
    element_bytes += static_cast<i64>(bytes_of(load.dtype));
  }
  // Rows of the loads that are read twice, as in upsampling, have no steady stride but are as close together.
  int across = -1;
  double least_distance = 2;
  for (const int axis : ids) {
    for (const auto& [id, lanes] : strided.outputs) {
      const std::vector<i64> origin(kMaxIndices);
      std::vector<i64> further = origin;
      further[axis] = static_cast<i64>(kShortestTransposedAxis) - 1;
      const Expr& offset = nest.terms[id].index;
      const auto span = evaluate(offset, task.typical_sizes, further) - evaluate(offset, task.typical_sizes, origin);
      const double distance = static_cast<double>(span) / kShortestTransposedAxis;
      if (span > 0 && distance < least_distance) std::tie(across, least_distance) = std::pair(axis, distance);
    }
  }
  if (across < 0 ||
      std::min(task.points(index_bit(across)), task.points(index_bit(*along))) < kShortestTransposedAxis) {
    return std::nullopt;
  }

  Transposition found{.written = plan_walk(nest, {*along}, work)};
  const auto most_lanes = static_cast<int>(kMostTransposedBytes / element_bytes / found.written.width);
  found.read = plan_walk(nest, {across}, strided, std::min(most_lanes, kVectorBytes));
  found.loads = vector_loads(nest, found.read, strided);
  std::erase_if(found.loads, [&](TermId id) { return !strided.outputs.contains(id); });
  const auto written_bytes = static_cast<int>(bytes_of(nest.terms[store.value].dtype, found.written.width));
  found.writing_threads =
      std::min(kWrittenBytes.at(task.kernel.schedule % kWrittenBytes.size()) / written_bytes, kWarpThreads / 2);
  while (found.writing_threads >= 2 * task.typical(found.written.steps)) found.writing_threads /= 2;

  const auto loads = static_cast<int>(strided.outputs.size()) * found.written.width;
  const i64 bytes = element_bytes * found.written.width * found.read.width;
  const double needed = task.typical(ceil_div(found.read.steps, kWarpThreads / found.writing_threads));
  while (found.turns * bytes < kBytesInFlight && 2 * found.turns * loads <= kMostTransposedLoads &&
         2 * found.turns <= needed)
    found.turns *= 2;
  return found;
}

}  // namespace

std::optional<Part> schedule_transposing_map(const Task& task, IndexSet axes, Work work) {
  const std::optional<Transposition> plan = find_transposition(task, axes, work);
  if (!plan) return std::nullopt;
  const Nest& nest = task.nest;
  const Walk& written = plan->written;
  const Walk& read = plan->read;
  const int reading_threads = kWarpThreads / plan->writing_threads;
  const int tile_steps = plan->turns * reading_threads;
  const IndexSet others = axes & ~(index_bit(written.axes.front()) | index_bit(read.axes.front()));
  const std::array<Expr, 5> counts{nest.extent(others), ceil_div(read.steps, tile_steps),
                                   ceil_div(written.steps, plan->writing_threads), reading_threads,
                                   plan->writing_threads};

  Part part{
      .kind = PartKind::Map, .blocks = ceil_div(product(counts), kBlockThreads), .schedules = kWrittenBytes.size()};
  PartScope top(task, part);
  Code& code = part.code;
  code.comment(fmt::format("A transposing map of {} points, {} x {} to a thread.", to_string(nest.extent(axes)),
                           plan->turns * read.width, written.width));
  const auto enter = [&](Scope& scope, ScheduleIndex id, const std::string& name, const Expr& steps, int per_tile,
                         const Expr& tile, const Expr& within, std::string_view leave) {
    const Expr wanted = (tile * per_tile) + within;
    if (!exact_div(steps, per_tile)) code.line("if ({} >= {}) {};", scope.index(wanted), scope.index(steps), leave);
    return scope.declare_index(id, steps, name, wanted);
  };
  const std::vector<Expr> place = unflatten(
      enter(top.scope, Row, "place", product(counts), kBlockThreads, top.block, top.thread, "return"), counts);
  top.scope.bind(ids_in(others), place[0]);
  const Expr written_step =
      enter(top.scope, Column, "written_step", written.steps, plan->writing_threads, place[2], place[4], "return");

  // Both return the scope inside the loop that they open.
  const auto open_turns = [&] {
    Scope scope = top.scope;
    code.line("#pragma unroll");
    code.open("for (i32 turn = 0; turn < {}; turn++)", plan->turns);
    const Expr within = (scope.adopt_index(Batch, plan->turns, {"turn"}) * reading_threads) + place[3];
    Expr step = enter(scope, Depth, "read_step", read.steps, tile_steps, place[1], within, "continue");
    scope.bind(read.axes, step * read.width);
    return std::pair(std::move(scope), std::move(step));
  };
  const auto open_lanes = [&](Scope scope, const Walk& walk, const Expr& step) {
    code.line("#pragma unroll");
    code.open("for (i32 n = 0; n < {}; n++)", walk.width);
    scope.bind(walk.axes, (step * walk.width) + scope.adopt_index(InTile, walk.width, {"n"}));
    return scope;
  };

  for (const TermId id : plan->loads) {
    const DType dtype = lane_type(nest.terms[id]);
    code.line("{} tile{}[{}][{}];", vector_type(stored_type(dtype), read.width), id, plan->turns, written.width);
    Scope inside = open_lanes(open_turns().first, written, written_step);
    code.line("tile{}[turn][n] = {};", id, read_lanes(inside, id, read.width));
    code.close();
    code.close();
    work.inputs[id] = {fmt::format("lane_of_each(tile{}[turn], n)", id), dtype};
  }
  const auto [scope, read_step] = open_turns();
  write_step(open_lanes(scope, read, read_step), written, written_step, work);
  code.close();
  code.close();
  return part;
}

}  // namespace fusile::cuda
