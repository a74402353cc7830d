#include "backend/webgpu/host/steps.h"

namespace fusile::webgpu {

Part schedule_map(const Task& task, std::span<const int> stores) {
  const Nest& nest = task.nest;
  const IndexSet axes = nest.stores[stores.front()].axes | nest.outer();
  const Work work{.stores = {stores.begin(), stores.end()}};
  const int innermost =
      axes == nest.outer() && nest.lane_axis >= 0 ? nest.lane_axis : contiguous_axis(task, axes, work);
  const Walk walk = choose_walk(nest, order_axes(axes, innermost), work);

  Part part{
      .kind = PartKind::Map,
      .blocks = ceil_div(walk.steps, kThreads),
      .description = fmt::format("A map of {} points, {} to a thread.", to_string(nest.extent(axes)), walk.width)};
  PartScope top(task, part);
  const Expr wanted = (top.block * kThreads) + top.thread;
  write_within(top.scope, {{wanted, walk.steps}}, [&](Scope& scope) {
    const Expr step = scope.declare_index(Row, walk.steps, "step", wanted);
    write_step(scope, walk, step, work);
  });
  return part;
}

}  // namespace fusile::webgpu
