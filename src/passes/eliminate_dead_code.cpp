#include "passes/eliminate_dead_code.h"

#include "graph/rewriter.h"

namespace fusile::passes {

Graph eliminate_dead_code(const Graph& graph) {
  // The rewriter visits live nodes only.
  return rewrite(graph, [](Graph& target, Node node, NodeId) { return target.add(std::move(node)); });
}

}  // namespace fusile::passes
