// The gradients of the public graph builder.
#include <algorithm>
#include <map>

#include "autodiff/derivatives.h"
#include "frontend/builder/graph_builder.h"
#include "ops/folding.h"

namespace fusile {
namespace {

/// What a branch or a loop gives is a parameter, which hides how it was computed.
void refuse_control_flow(const Graph& graph, const autodiff::Values& outputs, NodeId first_input) {
  std::vector<NodeId> roots;
  for (const ops::Value output : outputs) roots.push_back(output.id);
  for (const NodeId id : ops::ancestors(graph, roots)) {
    if (id > first_input && graph[id].op == Op::Parameter && autodiff::is_differentiable(graph[id].type.dtype)) {
      fail("an output depends on \"{}\", and a graph's branches and loops have no gradients", display_name(graph[id]));
    }
  }
}

/// Adds the nodes from `first` on once more, so that they read the replacements.
void replace_in(Graph& graph, NodeId first, std::map<NodeId, NodeId> replacements, autodiff::Values& results) {
  const auto replaced = [&](NodeId id) { return replacements.contains(id) ? replacements.at(id) : id; };
  for (NodeId id = first, end = graph.size(); id < end; ++id) {
    Node node = graph[id];
    std::ranges::transform(node.operands, node.operands.begin(), replaced);
    if (node.operands != graph[id].operands) replacements[id] = graph.add(std::move(node));
  }
  for (ops::Value& result : results) result.id = replaced(result.id);
}

}  // namespace

std::vector<Value> gradients(const std::vector<Value>& outputs, const std::vector<Value>& cotangents,
                             const std::vector<Value>& inputs, const std::vector<std::pair<Value, Value>>& saved) {
  if (inputs.empty()) return {};
  autodiff::Values results;
  BuilderCall::run("gradients", inputs.front(), [&](const BuilderCall& in) {
    std::map<NodeId, NodeId> replacements;
    for (const auto& [value, copy] : saved) {
      if (in.graph()[in(value).id].type != in.graph()[in(copy).id].type)
        fail("a saved value differs in its type or shape");
      replacements[in(value).id] = in(copy).id;
    }
    refuse_control_flow(in.graph(), in(outputs), std::ranges::min(in(inputs), {}, &ops::Value::id).id);
    const NodeId first = in.graph().size();
    results = autodiff::pull_back(in(outputs), in(inputs), in(cotangents));
    replace_in(in.graph(), first, std::move(replacements), results);
    return results.front();
  });
  std::vector<Value> wrapped;
  for (const ops::Value result : results)
    wrapped.push_back(BuilderCall::wrap(BuilderCall::builder_of(inputs.front()), result.id));
  return wrapped;
}

}  // namespace fusile
