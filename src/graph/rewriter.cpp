#include "graph/rewriter.h"

#include "support/progress.h"

namespace fusile {

bool has_primitive(const Graph& graph, Op op) {
  for (NodeId id = 0; id < graph.size(); ++id) {
    if (graph[id].op == op) return true;
  }
  return false;
}

std::vector<int> count_uses(const Graph& graph) {
  std::vector<int> uses(graph.size(), 0);
  for (const NamedNode& output : graph.outputs()) ++uses[output.node];
  for (NodeId id = graph.size() - 1; id >= 0; --id) {
    if (uses[id] == 0) continue;
    for (const NodeId operand : graph[id].operands) ++uses[operand];
  }
  return uses;
}

Graph rewrite(const Graph& source, const RewriteRule& rule) {
  Graph target = with_inputs_of(source);
  rewrite_into(source, target, rule);
  return target;
}

void rewrite_into(const Graph& source, Graph& target, const RewriteRule& rule) {
  add_outputs_of(source, target, rewrite_nodes(source, target, rule));
}

Graph with_inputs_of(const Graph& source) {
  Graph target(source.shared_sizes());
  for (const NamedNode& input : source.inputs()) target.add_input(input.name, source[input.node].type);
  return target;
}

std::vector<NodeId> rewrite_nodes(const Graph& source, Graph& target, const RewriteRule& rule) {
  FUSILE_ASSERT(target.inputs().size() == source.inputs().size());
  const std::vector<int> uses = count_uses(source);
  std::vector<NodeId> replacements(source.size(), -1);
  for (NodeId id = 0; id < source.size(); ++id) {
    if (uses[id] == 0) continue;
    allow_interrupt();
    const Node& original = source[id];
    if (original.op == Op::Input) {
      replacements[id] = target.inputs().at(original.get<InputPosition>().position).node;
      continue;
    }
    Node node = original;
    for (NodeId& operand : node.operands) operand = replacements[operand];
    target.set_origin(original.origin);
    replacements[id] = rule(target, std::move(node), id);
    const Type& type = target[replacements[id]].type;
    FUSILE_ASSERT(type.dtype == original.type.dtype && type.rank() == original.type.rank());
  }
  target.set_origin(nullptr);
  return replacements;
}

void add_outputs_of(const Graph& source, Graph& target, std::span<const NodeId> replacements) {
  for (std::size_t position = 0; position < source.outputs().size(); ++position) {
    const auto& [name, node] = source.outputs()[position];
    target.add_output(name, replacements[node], source.donor(position));
  }
}

Node map_sizes(Node node, const std::function<Expr(const Expr&)>& map) {
  const auto map_all = [&](std::vector<Expr>& sizes) {
    for (Expr& size : sizes) size = map(size);
  };
  map_all(node.type.shape);
  if (auto* list = std::get_if<SizeList>(&node.attributes)) map_all(list->values);
  if (auto* strided = std::get_if<Strided>(&node.attributes)) map_all(strided->starts);
  if (auto* window = std::get_if<Window>(&node.attributes)) map_all(window->sizes);
  if (auto* fold = std::get_if<FoldSteps>(&node.attributes)) fold->count = map(fold->count);
  return node;
}

}  // namespace fusile
