#include "passes/legalize/narrow_scans.h"

#include "graph/rewriter.h"
#include "support/dtype.h"

namespace fusile::passes {

Graph narrow_scans(Graph graph) {
  if (!has_primitive(graph, Op::Scan)) return graph;
  const std::vector<int> uses = count_uses(graph);
  return rewrite(graph, [&](Graph& target, Node node, NodeId original) {
    if (node.op != Op::Cast || !is_half(node.type.dtype) || uses[graph[original].operands.front()] > 1) {
      return target.add(std::move(node));
    }
    Node scan = target[node.operands.front()];
    if (scan.op != Op::Scan || scan.type.dtype != DType::Float32) return target.add(std::move(node));
    const Node& widened = target[scan.operands.front()];
    if (widened.op != Op::Cast || target[widened.operands.front()].type.dtype != node.type.dtype) {
      return target.add(std::move(node));
    }
    scan.operands = widened.operands;
    return target.add(std::move(scan));
  });
}

}  // namespace fusile::passes
