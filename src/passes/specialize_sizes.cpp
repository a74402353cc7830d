#include "passes/specialize_sizes.h"

#include "graph/rewriter.h"

namespace fusile::passes {

Graph specialize_sizes(const Graph& graph) {
  const auto specialize = [&](Node node) {
    return map_sizes(std::move(node), [&](const Expr& size) { return graph.sizes().simplify(size); });
  };
  Graph result(graph.shared_sizes());
  for (const NamedNode& input : graph.inputs()) result.add_input(input.name, specialize(graph[input.node]).type);
  rewrite_into(graph, result,
               [&](Graph& target, Node node, NodeId) { return target.add(specialize(std::move(node))); });
  return result;
}

}  // namespace fusile::passes
