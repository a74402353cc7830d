#include "fusion/report.h"

#include <algorithm>
#include <cmath>
#include <set>
#include <utility>

namespace fusile {

std::vector<std::string> node_names(const Group& group, const Graph& graph, std::span<const Placement> placements) {
  std::set<NodeId> nodes(group.nodes.begin(), group.nodes.end());
  for (std::vector<NodeId> pending = group.nodes; !pending.empty();) {
    const Node& node = graph[pending.back()];
    pending.pop_back();
    for (const NodeId operand : node.operands) {
      const bool is_view = placements[operand].inlined && class_of(graph[operand].op) == OpClass::View;
      // A view of a constant is shared by all that use the constant, and its name would be the first one's.
      const auto varies = [&](NodeId source) { return !placements[source].constant; };
      const bool decodes = placements[operand].inlined && graph[operand].op == Op::Mul;
      const bool is_named = decodes || (is_view && std::ranges::any_of(placements[operand].sources, varies));
      if (is_named && nodes.insert(operand).second) pending.push_back(operand);
    }
  }
  std::vector<std::string> names;
  std::set<std::string> seen;
  for (const NodeId node : nodes) {
    std::string name = display_name(graph[node]);
    if (seen.insert(name).second) names.push_back(std::move(name));
  }
  return names;
}

Report report_of(const Plan& plan, const Graph& graph, const Target& target, std::span<const i64> sizes) {
  const PlanningContext context{graph, plan.placements, {target, sizes}};
  Report report;
  std::vector<double> alone_us(graph.size());
  for (NodeId node = 0; node < graph.size(); ++node) {
    if (!needs_kernel(graph[node], plan.placements[node]) || plan.placements[node].constant) continue;
    const Group alone = single_node_group(context, node);
    if (alone.nests.empty()) continue;
    alone_us[node] = alone.estimate.us;
    report.unfused_launches += 1;
    report.unfused_bytes += std::llround(alone.estimate.bytes);
  }

  for (const Group& group : plan.at_run) {
    if (group.nests.empty()) continue;
    const Estimate fused = estimate(group.nests, graph, plan.placements, context.setting);
    double unfused_us = 0;
    for (const NodeId node : group.nodes) unfused_us += std::exchange(alone_us[node], 0);  // A copy counts once.
    report.kernels.push_back({.kind = std::string(name_of(kind_of(group))),
                              .nodes = node_names(group, graph, plan.placements),
                              .bytes = std::llround(fused.bytes),
                              .flops = std::llround(fused.flops),
                              .estimated_us = fused.us,
                              .estimated_speedup = unfused_us / fused.us});
  }
  for (const Miss& miss : plan.misses) {
    const Explanation explanation = explanation_of(miss.refusal);
    report.missed.push_back({.nodes = {display_name(graph[miss.producer]), display_name(graph[miss.consumer])},
                             .reason = std::string(explanation.reason),
                             .hint = std::string(explanation.hint)});
  }
  if (plan.ran_out_of_budget) {
    report.notes.emplace_back("the planner ran out of its work budget; the program is correct, but not fully fused");
  }
  return report;
}

}  // namespace fusile
