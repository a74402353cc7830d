#include "passes/legalize/copy_depthwise_filters.h"

#include <algorithm>
#include <numeric>

#include "graph/narrow_groups.h"
#include "graph/rewriter.h"

namespace fusile::passes {

Graph copy_depthwise_filters(const Graph& graph, const Target& target) {
  return rewrite(graph, [&](Graph& result, Node node, NodeId /*original*/) {
    if (node.op != Op::Convolution) return result.add(std::move(node));
    const Type filter = result[node.operands[1]].type;
    const i64 groups = node.get<ConvolutionSteps>().groups;
    const bool is_depthwise = groups > 1 && filter.shape[0] == groups && filter.shape[1] == 1;
    if (is_depthwise || has_narrow_groups(result, node, target)) {
      std::vector<int> layout(filter.rank());
      std::iota(layout.begin(), layout.end(), 0);
      std::ranges::rotate(layout, layout.begin() + 1);
      node.operands[1] =
          result.add({.op = Op::Reshape, .operands = {node.operands[1]}, .type = filter, .layout = layout});
    }
    return result.add(std::move(node));
  });
}

}  // namespace fusile::passes
