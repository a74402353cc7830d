#include "passes/legalize/split_wide_concatenations.h"

#include <algorithm>

#include "graph/rewriter.h"

namespace fusile::passes {
namespace {

// Fewer are not worth a second copy.
constexpr std::size_t kMostParts = 128;
constexpr std::size_t kPartsPerRun = 64;

bool is_wide(const Node& node) { return node.op == Op::Concat && node.operands.size() > kMostParts; }

NodeId add_in_runs(Graph& graph, Node node, NodeId /*original*/) {
  while (is_wide(node)) {
    std::vector<NodeId> runs;
    for (std::span<const NodeId> rest = node.operands; !rest.empty();) {
      const std::span<const NodeId> run = rest.first(std::min(rest.size(), kPartsPerRun));
      rest = rest.subspan(run.size());
      runs.push_back(run.size() == 1 ? run.front()
                                     : graph.add({Op::Concat, {run.begin(), run.end()}, node.attributes}));
    }
    node.operands = std::move(runs);
  }
  return graph.add(std::move(node));
}

}  // namespace

Graph split_wide_concatenations(Graph graph) {
  for (NodeId id = 0; id < graph.size(); ++id) {
    if (is_wide(graph[id])) return rewrite(graph, add_in_runs);
  }
  return graph;
}

}  // namespace fusile::passes
