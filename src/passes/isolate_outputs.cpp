#include "passes/isolate_outputs.h"

namespace fusile::passes {

Graph isolate_outputs(const Graph& graph) {
  Graph result(graph.shared_sizes());
  for (NodeId id = 0; id < graph.size(); ++id) {
    const Node& node = graph[id];
    if (node.op == Op::Input) {
      result.add_input(graph.inputs()[node.get<InputPosition>().position].name, node.type);
    } else {
      result.add(node);
    }
  }
  std::vector<bool> is_taken(graph.size());
  for (std::size_t position = 0; position < graph.outputs().size(); ++position) {
    const auto& [name, id] = graph.outputs()[position];
    const Node& node = graph[id];
    NodeId own = id;
    if (node.op == Op::Input || node.op == Op::Constant || is_taken[id]) {
      const auto origin = std::make_shared<const Origin>(Origin{.name = name, .op_type = "Identity"});
      own = result.add({.op = Op::Reshape, .operands = {id}, .type = node.type, .origin = origin});
    }
    result.add_output(name, own, graph.donor(position));
    is_taken[id] = true;
  }
  return result;
}

}  // namespace fusile::passes
