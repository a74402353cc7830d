#include "fusion/node_names.h"

#include <algorithm>

namespace fusile {

std::set<NodeId> named_nodes(const Group& group, const Graph& graph, std::span<const Placement> placements) {
  std::set<NodeId> nodes(group.nodes.begin(), group.nodes.end());
  for (std::vector<NodeId> pending = group.nodes; !pending.empty();) {
    const Node& node = graph[pending.back()];
    pending.pop_back();
    for (const NodeId operand : node.operands) {
      const bool is_view = placements[operand].inlined && class_of(graph[operand].op) == OpClass::View;
      // A view of a constant is shared by all that use the constant, and its name would be the first one's.
      const auto varies = [&](NodeId source) { return !placements[source].constant; };
      const bool dequantizes = placements[operand].inlined && graph[operand].op == Op::Mul;
      const bool is_named = dequantizes || (is_view && std::ranges::any_of(placements[operand].sources, varies));
      if (is_named && nodes.insert(operand).second) pending.push_back(operand);
    }
  }
  return nodes;
}

std::vector<std::string> node_names(const Group& group, const Graph& graph, std::span<const Placement> placements) {
  std::vector<std::string> names;
  std::set<std::string> seen;
  for (const NodeId node : named_nodes(group, graph, placements)) {
    std::string name = display_name(graph[node]);
    if (seen.insert(name).second) names.push_back(std::move(name));
  }
  return names;
}

}  // namespace fusile
