#include <algorithm>
#include <cmath>

#include "backend/cuda/dialect.h"
#include "backend/cuda/rows/transposing_map.h"

namespace fusile::cuda {
namespace {

// What a thread has in flight at most.
constexpr int kMostLoads = 8;
// So many fit on a multiprocessor.
constexpr int kMapThreadsPerWorker = 2048;

bool is_beside_product(const Task& task) {
  return std::ranges::any_of(task.kernel.nests, [](const Nest& nest) { return nest.count(TermKind::Contract) > 0; });
}

/// A thread needs a whole vector's bytes in flight, and more beside a product, which leaves room for few threads.
int turns_of_thread(const Task& task, const Walk& walk, std::span<const TermId> loads) {
  const Nest& nest = task.nest;
  if (std::ranges::any_of(nest.terms, &Term::is_loop)) return 1;
  const double blocks = std::ceil(task.typical(walk.steps) / kBlockThreads);
  const double most = kMostLoads / std::max(static_cast<double>(loads.size()), 1.0);
  if (is_beside_product(task)) return static_cast<int>(std::max(std::min(most, blocks), 1.0));

  std::size_t bytes = 1;
  for (const TermId id : loads) bytes = std::max(bytes, bytes_of(nest.terms[id].dtype, walk.width));
  // A symbolic size may be far above its typical value.
  const double spare_blocks =
      walk.steps.is_constant() ? blocks * kBlockThreads / (kMapThreadsPerWorker * task.target.workers) : most;
  const double wanted = loads.empty() ? 1 : kVectorBytes / static_cast<double>(bytes);
  return static_cast<int>(std::max(std::min({most, wanted, spare_blocks}), 1.0));
}

Part schedule_stream(const Task& task, const Walk& walk, Work work) {
  const Nest& nest = task.nest;
  const std::vector<TermId> loads = vector_loads(nest, walk, work);
  const int turns = turns_of_thread(task, walk, loads);
  const int block_steps = turns * kBlockThreads;
  Part part{.kind = PartKind::Map, .blocks = ceil_div(walk.steps, block_steps), .awaits_inputs = true};
  const PartScope top(task, part);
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
  const auto load_ahead = [&](bool read_only) {
    std::map<TermId, Work::Lanes> held;
    for (const TermId id : loads) {
      if (is_read_only(task, id) != read_only || work.inputs.size() == kMostLoads) continue;
      work.inputs[id] = held[id] = {fmt::format("held{}[turn]", id), lane_type(nest.terms[id])};
      code.line("{} held{}[{}];", vector_type(stored_type(nest.terms[id].dtype), walk.width), id, turns);
    }
    if (held.empty()) return;
    write_turns([&](Scope& scope, const Expr& step) {
      scope.bind(walk.axes, step * walk.width);
      for (const auto& [id, lanes] : held) {
        code.line("{} = {};", lanes.name,
                  read_lanes(scope, id, walk.width, read_only ? Reading::Early : Reading::InOrder));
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
  if (std::optional<Part> part = schedule_transposing_map(task, axes, work)) return *std::move(part);
  const int innermost =
      axes == nest.outer() && nest.lane_axis >= 0 ? nest.lane_axis : contiguous_axis(task, axes, work);
  return schedule_stream(task, plan_walk(nest, order_axes(axes, innermost), work), work);
}

}  // namespace fusile::cuda
