#include "api/planning.h"

#include <algorithm>
#include <limits>

#include "runtime/footprint.h"

namespace fusile {
namespace {

int tighter(int own, i64 given, std::string_view name) {
  if (given < 0) fail("the limit on {} must not be negative, but is {}", name, given);
  return given == 0 ? own : static_cast<int>(std::min<i64>(own, given));
}

}  // namespace

PlannedLaunches plan_within_limits(const Graph& graph, std::span<const i64> sizes, Target target,
                                   const Options& options) {
  if (options.memory_limit.value_or(0) < 0) fail("memory_limit must not be negative");
  const Limits& limits = options.limits;
  target.max_operations = tighter(target.max_operations, limits.operations, "operations");
  target.max_buffers = tighter(target.max_buffers, limits.bindings, "bindings");
  PlanOptions wishes{.fuse = options.fuse, .max_inputs = tighter(target.max_buffers, limits.inputs, "inputs")};
  if (limits.work != 0) wishes.budget = tighter(std::numeric_limits<int>::max(), limits.work, "work");

  i64 least_bytes = std::numeric_limits<i64>::max();
  for (const bool lean : {false, true}) {
    wishes.lean = lean;
    Plan plan = plan_fusion(graph, target, wishes);
    LaunchList list = lower(plan, graph, target);
    if (options.memory_limit) least_bytes = std::min(least_bytes, Footprint(list).bytes(sizes));
    if (!options.memory_limit || least_bytes <= *options.memory_limit) return {std::move(plan), std::move(list)};
  }
  fail("the leanest plan needs {} bytes of working memory for these inputs, but memory_limit allows {}", least_bytes,
       options.memory_limit.value_or(0));
}

}  // namespace fusile
