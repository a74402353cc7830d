#include "graph/backward_pass.h"

#include <algorithm>

#include "support/dtype.h"

namespace fusile {

std::vector<bool> in_backward_pass(const Graph& graph) {
  std::vector<bool> is_backward(graph.size());
  for (NodeId id = 0; id < graph.size(); ++id) {
    const Node& node = graph[id];
    is_backward[id] = (node.origin && node.origin->is_backward && !node.operands.empty()) ||
                      std::ranges::any_of(node.operands, [&](NodeId operand) { return is_backward[operand]; });
  }
  return is_backward;
}

NodeId turning_point(const Graph& graph, const std::vector<bool>& is_backward) {
  NodeId id = 0;
  while (id < graph.size() && (!is_backward[id] || class_of(graph[id].op) != OpClass::Contraction)) ++id;
  if (id == graph.size() || on_chip_origin(graph[id]) == nullptr) return id;
  return static_cast<NodeId>(std::ranges::find(is_backward, true) - is_backward.begin());
}

std::vector<bool> compared_exactly(const Graph& graph) {
  const auto is_literal = [&](NodeId id) {
    return graph[graph[id].op == Op::Broadcast ? graph[id].operands.front() : id].op == Op::Constant;
  };
  std::vector<bool> is_compared(graph.size());
  for (NodeId id = graph.size(); id-- > 0;) {
    const Node& node = graph[id];
    const bool compares = node.op == Op::Equal && is_float(graph[node.operands[0]].type.dtype) &&
                          node.operands[0] != node.operands[1] && std::ranges::none_of(node.operands, is_literal);
    const bool passes_on = is_compared[id] && (class_of(node.op) == OpClass::View || node.op == Op::Bitcast);
    if (!compares && !passes_on) continue;
    for (const NodeId operand : node.operands) is_compared[operand] = true;
  }
  return is_compared;
}

}  // namespace fusile
