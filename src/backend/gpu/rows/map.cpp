#include <algorithm>
#include <cmath>

#include "backend/gpu/loops.h"
#include "backend/gpu/rows/schedules.h"
#include "backend/gpu/rows/strides.h"
#include "backend/gpu/rows/team_choice.h"
#include "backend/gpu/rows/transposing_map.h"
#include "backend/gpu/steps.h"

namespace fusile {
namespace {

// What a thread has in flight at most.
constexpr int kMostLoads = 8;
// So many stores may fill each other's gaps.
constexpr double kMostInterleavedStores = 2;

bool is_beside_product(const Task& task) {
  return std::ranges::any_of(task.kernel.nests, [](const Nest& nest) { return nest.count(TermKind::Contract) > 0; });
}

/// A thread needs a whole vector's bytes in flight, and more beside a product, which leaves room for few threads.
int turns_of_thread(const Task& task, const Walk& walk, std::span<const TermId> loads) {
  const Nest& nest = task.nest;
  if (std::ranges::any_of(nest.terms, &Term::is_loop)) return 1;
  const double blocks = std::ceil(task.typical(walk.steps) / kBlockThreads);
  const double most = kMostLoads / std::max(static_cast<double>(loads.size()), 1.0);
  if (is_beside_product(task)) {
    // A turn beyond the end costs less than compiling the product again for each number of them.
    return static_cast<int>(std::max(walk.steps.is_constant() ? std::min(most, blocks) : most, 1.0));
  }

  std::size_t bytes = 1;
  for (const TermId id : loads) bytes = std::max(bytes, bytes_of(nest.terms[id].dtype, walk.width));
  const double spare_blocks = blocks * kBlockThreads / (kThreadsOfWorker * task.target.workers);
  const double wanted = loads.empty() ? 1 : kVectorBytes / static_cast<double>(bytes);
  return static_cast<int>(std::max(std::min({most, wanted, spare_blocks}), 1.0));
}

/// Or -1 for the order of the stores. Threads that go far along another axis would each write a part of a sector,
/// which takes several times as long as reading one.
int innermost_axis(const Task& task, IndexSet axes, const Work& work) {
  const Nest& nest = task.nest;
  const int axis = contiguous_axis(task, axes, work, axes == nest.outer() ? nest.lane_axis : -1);
  if (axis < 0 || task.points(index_bit(axis)) <= kCoalescedThreads || std::ranges::any_of(nest.terms, &Term::is_loop))
    return axis;
  const double filled = std::min(static_cast<double>(work.stores.size()), kMostInterleavedStores);
  const auto is_strided = [&](int store) {
    return task.typical(nest.stride(nest.stores[store].offset, axis).value_or(1)) > filled;
  };
  return std::ranges::all_of(work.stores, is_strided) ? -1 : axis;
}

void write_stream(const Task& task, const Walk& walk, std::span<const TermId> loads, int turns, Work work, Part& part) {
  const Nest& nest = task.nest;
  const int block_steps = turns * part.threads;
  const PartScope top(task, part);
  part.description =
      fmt::format("A map of {} points, {} to a thread.", to_string(walk.steps * walk.width), turns * walk.width);

  const auto write_turns = [&](const auto& body) {
    write_unrolled(top.scope, InTile, "turn", turns, [&](Scope& scope, const Expr& turn) {
      const Expr wanted = (top.block * block_steps) + (turn * part.threads) + top.thread;
      write_within_rounded(scope, wanted, walk.steps, block_steps,
                           [&](Scope& inside) { body(inside, inside.declare_index(Row, walk.steps, "step", wanted)); });
    });
  };
  const auto load_ahead = [&](bool read_only) {
    std::map<TermId, Work::Lanes> held;
    for (const TermId id : loads) {
      if (is_read_only(task, id) != read_only || work.inputs.size() == kMostLoads) continue;
      const DType dtype = top.scope.dialect().lane_type(nest.terms[id].dtype);
      const std::string name = top.scope.declare_variable({dtype, walk.width}, fmt::format("held{}", id), {turns});
      work.inputs[id] = held[id] = {name + "[turn]", dtype};
    }
    if (held.empty()) return;
    write_turns([&](Scope& scope, const Expr& step) {
      scope.bind(walk.axes, step * walk.width);
      for (const auto& [id, lanes] : held) {
        part.code.line("{} = {};", lanes.name,
                       read_lanes(scope, id, walk.width, read_only ? Reading::Early : Reading::InOrder));
      }
    });
  };
  load_ahead(true);
  write_await_inputs(top.scope);
  if (turns > 1) load_ahead(false);
  write_turns([&](const Scope& scope, const Expr& step) { write_step(scope, walk, step, work); });
}

}  // namespace

Schedule schedule_map(const Task& task, const std::vector<int>& stores) {
  const Nest& nest = task.nest;
  const IndexSet axes = nest.stores[stores.front()].axes | nest.outer();
  const Work work{.stores = stores};
  if (std::optional<Schedule> found = schedule_transposing_map(task, axes, work)) return *std::move(found);
  const Walk walk = plan_walk(task, order_axes(axes, innermost_axis(task, axes, work)), work);
  const std::vector<TermId> loads = vector_loads(nest, walk, work);
  const int turns = std::min(turns_of_thread(task, walk, loads), task.machine.limits().unrolled_turns);
  const int threads = task.threads.value_or(kBlockThreads);
  return {.part = {.kind = PartKind::Map,
                   .blocks = ceil_div(walk.steps, turns * threads),
                   .awaits_inputs = true,
                   .threads = threads,
                   .needs_cache = !is_beside_product(task) && reads_scattered(task, walk.axes)},
          .write = [=](Part& part) { write_stream(task, walk, loads, turns, work, part); }};
}

}  // namespace fusile
