#include "backend/gpu/rows/transposing_map.h"

#include <algorithm>
#include <array>

#include "backend/gpu/loops.h"
#include "backend/gpu/machine.h"
#include "backend/gpu/rows/strides.h"
#include "backend/gpu/steps.h"
#include "nest/contiguous_runs.h"

namespace fusile {
namespace {

// Along a shorter axis, the cache makes up for strided accesses.
constexpr double kShortestTransposedAxis = 16;
constexpr double kSmallestTransposedStride = 8;
// The stores go on through further axes until their run is this long.
constexpr double kShortestWrittenRun = 32;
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
  /// Of a warp.
  int writing_threads = 1;
  int reading_threads = 1;
  /// The steps that a thread takes through `read`.
  int turns = 1;
};

/// The innermost of the `axes` along which `store` is contiguous, until they have `wanted` points. The outermost first.
std::vector<int> written_run(const Task& task, const Store& store, IndexSet axes, double wanted) {
  std::vector<int> run;
  for (const int axis : contiguous_run(task.nest, store.offset, axes, {task.target, task.typical_sizes})) {
    if (task.points(set_of(run)) < wanted) run.insert(run.begin(), axis);
  }
  return run;
}

std::optional<Transposition> find_transposition(const Task& task, IndexSet axes, const Work& work) {
  const Nest& nest = task.nest;
  if (std::ranges::any_of(nest.terms, &Term::is_loop)) return std::nullopt;
  const Store& store = nest.stores[work.stores.front()];
  const std::vector<int> along = written_run(task, store, axes, kShortestTransposedAxis);
  if (task.points(set_of(along)) < kShortestTransposedAxis) return std::nullopt;

  Work strided;
  i64 element_bytes = 0;
  int across = -1;
  double least_stride = 2;
  for (const TermId id : vector_loads(nest, {.axes = along}, work)) {
    const Term& load = nest.terms[id];
    if (std::abs(mean_stride(task, load.index, along)) < kSmallestTransposedStride) continue;
    strided.outputs[id] = {.dtype = task.machine.dialect().lane_type(load.dtype)};
    element_bytes += static_cast<i64>(bytes_of(load.dtype));
    for (const int axis : ids_in(axes & ~set_of(along))) {
      if (task.points(index_bit(axis)) < kShortestTransposedAxis) continue;
      const double stride = mean_stride(task, load.index, std::array{axis});
      if (stride > 0 && stride < least_stride) std::tie(across, least_stride) = std::pair(axis, stride);
    }
  }
  if (across < 0) return std::nullopt;

  const std::vector<int> written = written_run(task, store, axes & ~index_bit(across), kShortestWrittenRun);
  Transposition found{.written = plan_walk(task, written, work)};
  const auto most_lanes = static_cast<int>(kMostTransposedBytes / element_bytes / found.written.width);
  found.read = plan_walk(task, {across}, strided, std::min(most_lanes, kVectorBytes));
  found.loads = vector_loads(nest, found.read, strided);
  std::erase_if(found.loads, [&](TermId id) { return !strided.outputs.contains(id); });
  const auto written_bytes = static_cast<int>(bytes_of(nest.terms[store.value].dtype, found.written.width));
  found.writing_threads =
      std::min(kWrittenBytes.at(task.kernel.schedule % kWrittenBytes.size()) / written_bytes, task.target.lanes / 2);
  while (found.writing_threads >= 2 * task.typical(found.written.steps)) found.writing_threads /= 2;

  const auto loads = static_cast<int>(strided.outputs.size()) * found.written.width;
  const i64 bytes = element_bytes * found.written.width * found.read.width;
  found.reading_threads = task.target.lanes / found.writing_threads;
  const double needed = std::min<double>(task.typical(ceil_div(found.read.steps, found.reading_threads)),
                                         task.machine.limits().unrolled_turns);
  while (found.turns * bytes < kBytesInFlight && 2 * found.turns * loads <= kMostTransposedLoads &&
         2 * found.turns <= needed)
    found.turns *= 2;
  return found;
}

IndexSet other_axes(const Transposition& plan, IndexSet axes) {
  return axes & ~(set_of(plan.written.axes) | set_of(plan.read.axes));
}

/// What the number of a thread counts, the outermost first.
std::array<Expr, 5> places_of(const Nest& nest, const Transposition& plan, IndexSet axes) {
  return {nest.extent(other_axes(plan, axes)), ceil_div(plan.read.steps, plan.turns * plan.reading_threads),
          ceil_div(plan.written.steps, plan.writing_threads), plan.reading_threads, plan.writing_threads};
}

/// Writes `body` at element `within` of a tile of `per_tile` steps, if there are so many.
void enter_tile(Scope& scope, ScheduleIndex id, const std::string& name, const Expr& steps, int per_tile,
                const Expr& tile, const Expr& within, const std::function<void(Scope&, const Expr&)>& body) {
  const Expr wanted = (tile * per_tile) + within;
  write_within_rounded(scope, wanted, steps, per_tile,
                       [&](Scope& inside) { body(inside, inside.declare_index(id, steps, name, wanted)); });
}

/// For the thread at `place`, which writes this step.
void write_tile_of_thread(const Scope& outside, const Transposition& plan, std::span<const Expr> place,
                          const Expr& written_step, Work work) {
  const Walk& written = plan.written;
  const Walk& read = plan.read;
  Code& code = outside.code();
  const auto for_each_turn = [&](const std::function<void(Scope&, const Expr&)>& body) {
    write_unrolled(outside, Batch, "turn", plan.turns, [&](Scope& scope, const Expr& turn) {
      enter_tile(scope, Depth, "read_step", read.steps, plan.turns * plan.reading_threads, place[1],
                 (turn * plan.reading_threads) + place[3], body);
    });
  };
  std::map<TermId, Work::Lanes> tiles;
  for (const TermId id : plan.loads) {
    const DType dtype = outside.dialect().lane_type(outside.nest().terms[id].dtype);
    tiles[id] = {outside.declare_variable({dtype, read.width}, fmt::format("tile{}", id), {plan.turns, written.width}),
                 dtype};
    for_each_turn([&](Scope& scope, const Expr& read_step) {
      scope.bind(read.axes, read_step * read.width);
      write_unrolled(scope, InTile, "n", written.width, [&](Scope& inside, const Expr& lane) {
        inside.bind(written.axes, (written_step * written.width) + lane);
        code.line("{}[turn][n] = {};", tiles[id].name, read_lanes(inside, id, read.width));
      });
    });
  }
  for_each_turn([&](Scope& scope, const Expr& read_step) {
    // Picking a vector's lane by a counter is cheap, so this loop need not be unrolled.
    const Expr lane = open_loop(scope, InTile, "read_lane", 0, read.width, 1, kUnrollWholly);
    scope.bind(read.axes, (read_step * read.width) + lane);
    for (const auto& [id, tile] : tiles) {
      std::vector<std::string> lanes;
      lanes.reserve(written.width);
      for (int n = 0; n < written.width; ++n) {
        lanes.push_back(fmt::format("{}[turn][{}][{}]", tile.name, n, scope.index(lane)));
      }
      work.inputs[id] = {code.fresh("column"), tile.dtype};
      code.line("{} = {};", scope.dialect().constant_of({tile.dtype, written.width}, work.inputs[id].name),
                scope.dialect().vector(tile.dtype, lanes));
    }
    write_step(scope, written, written_step, work);
    code.close();
  });
}

void write_transposing_map(const Task& task, const Transposition& plan, IndexSet axes, const Work& work, Part& part) {
  part.description = fmt::format("A transposing map of {} points, {} x {} to a thread.",
                                 to_string(task.nest.extent(axes)), plan.turns * plan.read.width, plan.written.width);
  PartScope top(task, part);
  const std::array counts = places_of(task.nest, plan, axes);
  const auto write_thread = [&](Scope& scope, const Expr& number) {
    const std::vector<Expr> place = unflatten(number, counts);
    scope.bind(ids_in(other_axes(plan, axes)), place[0]);
    enter_tile(scope, Column, "written_step", plan.written.steps, plan.writing_threads, place[2], place[4],
               [&](const Scope& inside, const Expr& step) { write_tile_of_thread(inside, plan, place, step, work); });
  };
  enter_tile(top.scope, Row, "place", product(counts), kBlockThreads, top.block, top.thread, write_thread);
}

}  // namespace

std::optional<Schedule> schedule_transposing_map(const Task& task, IndexSet axes, const Work& work) {
  const std::optional<Transposition> plan = find_transposition(task, axes, work);
  if (!plan) return std::nullopt;
  return Schedule{.part = {.kind = PartKind::Map,
                           .blocks = ceil_div(product(places_of(task.nest, *plan, axes)), kBlockThreads),
                           .schedules = kWrittenBytes.size()},
                  .write = [=](Part& part) { write_transposing_map(task, *plan, axes, work, part); }};
}

}  // namespace fusile
