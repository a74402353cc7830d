#include "compile/planning.h"

#include <algorithm>
#include <limits>

#include "runtime/footprint.h"

namespace fusile {
namespace {

int tighter(int own, i64 given, std::string_view name) {
  if (given < 0) fail("the limit on {} must not be negative, but is {}", name, given);
  return given == 0 ? own : static_cast<int>(std::min<i64>(own, given));
}

std::set<int> positions_of(const std::vector<std::string>& inputs, const Graph& graph) {
  std::set<std::string_view> left(inputs.begin(), inputs.end());
  std::set<int> positions;
  for (int position = 0; position < std::ssize(graph.inputs()); ++position) {
    if (left.erase(graph.inputs()[position].name) > 0) positions.insert(position);
  }
  if (!left.empty()) fail(R"(freed_inputs: the model has no input "{}")", *left.begin());
  return positions;
}

bool exceeds_bindings(const Launch& launch, int most) {
  return std::ranges::any_of(launch.kernel.nests,
                             [&](const Nest& nest) { return std::ssize(buffers_in(nest)) > most; });
}

/// The planner counts tensors, but packing may make several buffers of one.
PlannedLaunches plan_within_bindings(const Graph& graph, Target target, Scheduler& scheduler,
                                     const PlanOptions& wishes) {
  const auto exceeds = [most = target.max_bindings](const Launch& launch) { return exceeds_bindings(launch, most); };
  for (;; --target.max_buffers) {
    Plan plan = plan_fusion(graph, target, scheduler, wishes);
    LaunchList list = lower(plan, graph, target);
    const bool fits = target.max_bindings == 0 ||
                      (std::ranges::none_of(list.at_load, exceeds) && std::ranges::none_of(list.at_run, exceeds));
    if (fits) return {std::move(plan), std::move(list)};
    if (target.max_buffers == 1) fail("one operator needs more than the device's {} bindings", target.max_bindings);
  }
}

}  // namespace

PlannedLaunches plan_within_limits(const Graph& graph, std::span<const i64> sizes, const Backend& backend,
                                   const Options& options) {
  if (options.memory_limit.value_or(0) < 0) fail("memory_limit must not be negative");
  Target target = backend.target();
  const std::unique_ptr<Scheduler> scheduler = backend.make_scheduler();
  const Limits& limits = options.limits;
  target.max_operations = tighter(target.max_operations, limits.operations, "operations");
  target.max_buffers = tighter(target.max_buffers, limits.bindings, "bindings");
  PlanOptions wishes{.fuse = options.fuse, .max_inputs = tighter(target.max_buffers, limits.inputs, "inputs")};
  if (limits.work != 0) wishes.budget = tighter(std::numeric_limits<int>::max(), limits.work, "work");

  i64 least_bytes = std::numeric_limits<i64>::max();
  for (const bool lean : {false, true}) {
    wishes.lean = lean;
    PlanOptions for_whole = wishes;
    if (options.freed_inputs) for_whole.freed_inputs = positions_of(*options.freed_inputs, graph);
    PlannedLaunches planned = plan_within_bindings(graph, target, *scheduler, for_whole);
    if (options.freed_inputs) planned.list.freed_inputs = for_whole.freed_inputs;
    const auto plan_body = [&](const std::shared_ptr<const Graph>& body, Scheduler& asked) {
      PlannedLaunches alone = plan_within_bindings(*body, target, asked, wishes);
      return PlannedBody{body, std::move(alone.plan), std::move(alone.list)};
    };
    // A limit on a kernel's operations or inputs holds for the kernels of a step.
    const auto suits_one_launch = [&](const Kernel& kernel) {
      return options.fuse && limits.operations == 0 && limits.inputs == 0 &&
             (limits.bindings == 0 || std::ssize(kernel.buffers) <= limits.bindings) && backend.us_per_step(kernel);
    };
    planned.folds = expand_folds(planned.list, {graph, target, *scheduler, plan_body, suits_one_launch});
    std::erase_if(planned.plan.misses, [](const Miss& miss) { return miss.refusal == Refusal::Folds; });
    if (options.memory_limit) least_bytes = std::min(least_bytes, Footprint(planned.list).bytes(sizes));
    if (!options.memory_limit || least_bytes <= *options.memory_limit) return planned;
  }
  fail("the leanest plan needs {} bytes of working memory for these inputs, but memory_limit allows {}", least_bytes,
       options.memory_limit.value_or(0));
}

}  // namespace fusile
