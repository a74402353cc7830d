#include <algorithm>
#include <array>
#include <cmath>

#include "backend/cuda/dialect.h"
#include "backend/cuda/walk.h"

namespace fusile::cuda {
namespace {

// What a thread has in flight at most.
constexpr int kMostLoads = 8;
// So many fit on a multiprocessor.
constexpr int kBlocksPerWorker = 8;

// Along a shorter axis, the cache makes up for strided accesses.
constexpr double kShortestTransposedAxis = 16;
// What a thread holds of the loads that it transposes.
constexpr int kMostTransposedBytes = 256;
// The threads of a warp that write side by side make up at least a line, or half of one if the loads are scalar.
constexpr int kLineBytes = 128;

/// Where the stores are contiguous along one axis, and some loads along another. A thread reads a few vectors along
/// the one and writes a few along the other, and the threads of a warp form a tile, so that both use whole sectors.
struct Transposition {
  Walk written;
  Walk read;
  /// Empty if `read` has no vectors.
  std::vector<TermId> loads;
  int writing_threads = 1;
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
  if (found.read.width > 1) found.loads = vector_loads(nest, found.read, strided);
  std::erase_if(found.loads, [&](TermId id) { return !strided.outputs.contains(id); });
  const auto written_bytes = static_cast<int>(bytes_of(nest.terms[store.value].dtype, found.written.width));
  found.writing_threads = std::min(kLineBytes / (found.loads.empty() ? 2 : 1) / written_bytes, kWarpThreads / 2);
  while (found.writing_threads >= 2 * task.typical(found.written.steps)) found.writing_threads /= 2;
  return found;
}

Part schedule_transposition(const Task& task, IndexSet axes, Work work, const Transposition& plan) {
  const Nest& nest = task.nest;
  const auto& [written, read, loads, writing_threads] = plan;
  const int reading_threads = kWarpThreads / writing_threads;
  const IndexSet others = axes & ~(index_bit(written.axes.front()) | index_bit(read.axes.front()));
  const std::array<Expr, 5> counts{nest.extent(others), ceil_div(read.steps, reading_threads),
                                   ceil_div(written.steps, writing_threads), reading_threads, writing_threads};

  Part part{.kind = PartKind::Map, .blocks = ceil_div(product(counts), kBlockThreads)};
  auto [scope, block, thread] = PartScope(nest, part);
  Code& code = part.code;
  code.comment(fmt::format("A transposing map of {} points, {} x {} to a thread.", to_string(nest.extent(axes)),
                           read.width, written.width));
  const auto enter = [&](ScheduleIndex id, const std::string& name, const Expr& steps, int threads, const Expr& tile,
                         const Expr& within) {
    const Expr wanted = (tile * threads) + within;
    if (!exact_div(steps, threads)) code.line("if ({} >= {}) return;", scope.index(wanted), scope.index(steps));
    return scope.declare_index(id, steps, name, wanted);
  };
  const std::vector<Expr> place = unflatten(enter(Row, "place", product(counts), kBlockThreads, block, thread), counts);
  scope.bind(ids_in(others), place[0]);
  const Expr read_step = enter(Depth, "read_step", read.steps, reading_threads, place[1], place[3]);
  const Expr written_step = enter(Column, "written_step", written.steps, writing_threads, place[2], place[4]);
  const auto open_lanes = [&](Scope& inside, const Walk& walk, const Expr& step) {
    code.line("#pragma unroll");
    code.open("for (i32 n = 0; n < {}; n++)", walk.width);
    inside.bind(walk.axes, (step * walk.width) + inside.adopt_index(InTile, walk.width, {"n"}));
  };

  for (const TermId id : loads) {
    const DType dtype = lane_type(nest.terms[id]);
    code.line("{} tile{}[{}];", vector_type(stored_type(dtype), read.width), id, written.width);
    Scope inside = scope;
    inside.bind(read.axes, read_step * read.width);
    open_lanes(inside, written, written_step);
    code.line("tile{}[n] = {};", id, read_lanes(inside, id, read.width));
    code.close();
    work.inputs[id] = {fmt::format("lane_of_each(tile{}, n)", id), dtype};
  }
  open_lanes(scope, read, read_step);
  write_step(scope, written, written_step, work);
  code.close();
  return part;
}

/// A thread needs a whole vector's bytes in flight, and more beside a product, which leaves room for few threads.
int turns_of_thread(const Task& task, const Walk& walk, std::span<const TermId> loads) {
  const Nest& nest = task.nest;
  if (std::ranges::any_of(nest.terms, &Term::is_loop)) return 1;
  const double blocks = std::ceil(task.typical(walk.steps) / kBlockThreads);
  const double most = kMostLoads / std::max(static_cast<double>(loads.size()), 1.0);
  const auto has_product = [](const Nest& other) { return other.count(TermKind::Contract) > 0; };
  if (std::ranges::any_of(task.kernel.nests, has_product))
    return static_cast<int>(std::max(std::min(most, blocks), 1.0));

  std::size_t bytes = 1;
  for (const TermId id : loads) bytes = std::max(bytes, bytes_of(nest.terms[id].dtype, walk.width));
  // A symbolic size may be far above its typical value.
  const double spare_blocks = walk.steps.is_constant() ? blocks / (kBlocksPerWorker * task.target.workers) : most;
  const double wanted = loads.empty() ? 1 : kVectorBytes / static_cast<double>(bytes);
  return static_cast<int>(std::max(std::min({most, wanted, spare_blocks}), 1.0));
}

Part schedule_stream(const Task& task, const Walk& walk, Work work) {
  const Nest& nest = task.nest;
  const std::vector<TermId> loads = vector_loads(nest, walk, work);
  const int turns = turns_of_thread(task, walk, loads);
  const int block_steps = turns * kBlockThreads;
  Part part{.kind = PartKind::Map, .blocks = ceil_div(walk.steps, block_steps), .awaits_inputs = true};
  const PartScope top(nest, part);
  Code& code = part.code;
  code.comment(
      fmt::format("A map of {} points, {} to a thread.", to_string(walk.steps * walk.width), turns * walk.width));

  const auto write_turns = [&](const auto& body) {
    Scope scope = top.scope;
    code.line("#pragma unroll");
    code.open("for (i32 turn = 0; turn < {}; turn++)", turns);
    const Expr wanted =
        (top.block * block_steps) + (scope.adopt_index(InTile, turns, {"turn"}) * kBlockThreads) + top.thread;
    if (!exact_div(walk.steps, block_steps))
      code.line("if ({} >= {}) continue;", scope.index(wanted), scope.index(walk.steps));
    body(scope, scope.declare_index(Row, walk.steps, "step", wanted));
    code.close();
  };
  const auto load_ahead = [&](bool settled) {
    std::map<TermId, Work::Lanes> held;
    for (const TermId id : loads) {
      if (is_settled(task, id) != settled || work.inputs.size() == kMostLoads) continue;
      work.inputs[id] = held[id] = {fmt::format("held{}[turn]", id), lane_type(nest.terms[id])};
      code.line("{} held{}[{}];", vector_type(stored_type(nest.terms[id].dtype), walk.width), id, turns);
    }
    if (held.empty()) return;
    write_turns([&](Scope& scope, const Expr& step) {
      scope.bind(walk.axes, step * walk.width);
      for (const auto& [id, lanes] : held) {
        code.line("{} = {};", lanes.name,
                  read_lanes(scope, id, walk.width, settled ? Reading::Early : Reading::InOrder));
      }
    });
  };
  load_ahead(true);
  code.line("await_inputs();");
  if (turns > 1) load_ahead(false);
  write_turns([&](const Scope& scope, const Expr& step) { write_step(scope, walk, step, work); });
  return part;
}

}  // namespace

Part schedule_map(const Task& task, std::span<const int> stores) {
  const Nest& nest = task.nest;
  const IndexSet axes = nest.stores[stores.front()].axes | nest.outer();
  const Work work{.stores = {stores.begin(), stores.end()}};
  if (const auto transposition = find_transposition(task, axes, work)) {
    return schedule_transposition(task, axes, work, *transposition);
  }
  const int innermost =
      axes == nest.outer() && nest.lane_axis >= 0 ? nest.lane_axis : contiguous_axis(task, axes, work);
  return schedule_stream(task, plan_walk(nest, order_axes(axes, innermost), work), work);
}

}  // namespace fusile::cuda
