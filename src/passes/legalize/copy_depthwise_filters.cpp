#include "passes/legalize/copy_depthwise_filters.h"

#include <algorithm>
#include <numeric>

#include "graph/rewriter.h"

namespace fusile::passes {

Graph copy_depthwise_filters(const Graph& graph) {
  return rewrite(graph, [](Graph& target, Node node, NodeId /*original*/) {
    if (node.op != Op::Convolution) return target.add(std::move(node));
    const Type filter = target[node.operands[1]].type;
    const i64 groups = node.get<ConvolutionSteps>().groups;
    if (groups > 1 && filter.shape[0] == groups && filter.shape[1] == 1) {
      std::vector<int> layout(filter.rank());
      std::iota(layout.begin(), layout.end(), 0);
      std::ranges::rotate(layout, layout.begin() + 1);
      node.operands[1] =
          target.add({.op = Op::Reshape, .operands = {node.operands[1]}, .type = filter, .layout = layout});
    }
    return target.add(std::move(node));
  });
}

}  // namespace fusile::passes
