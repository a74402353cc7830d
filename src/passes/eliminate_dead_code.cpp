#include "passes/eliminate_dead_code.h"

#include <algorithm>

#include "graph/rewriter.h"

namespace fusile::passes {

Graph eliminate_dead_code(Graph graph) {
  if (std::ranges::count(count_uses(graph), 0) == 0) return graph;
  // The rewriter visits live nodes only.
  return rewrite(graph, [](Graph& target, Node node, NodeId) { return target.add(std::move(node)); });
}

}  // namespace fusile::passes
