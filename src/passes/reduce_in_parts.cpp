#include "passes/reduce_in_parts.h"

#include "graph/rewriter.h"
#include "ops/concatenated_rows.h"

namespace fusile::passes {

Graph reduce_in_parts(Graph graph) {
  const std::vector<int> uses = count_uses(graph);
  std::vector<NodeId> live;
  for (NodeId id = 0; id < graph.size(); ++id) {
    if (uses[id] > 0) live.push_back(id);
  }
  std::vector<NodeId> outputs;
  for (const NamedNode& output : graph.outputs()) outputs.push_back(output.node);
  ops::ConcatenatedRows rows(graph, live, outputs);
  if (rows.empty()) return graph;
  return rewrite(graph, std::bind_front(&ops::ConcatenatedRows::add, &rows));
}

}  // namespace fusile::passes
