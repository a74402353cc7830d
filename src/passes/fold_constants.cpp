#include "passes/fold_constants.h"

#include "graph/rewriter.h"
#include "ops/value.h"

namespace fusile::passes {

Graph fold_constants(const Graph& graph) {
  return rewrite(graph, [](Graph& target, Node node, NodeId) {
    if (node.op != Op::Sizes) return ops::emit(target, std::move(node)).id;
    return ops::from_sizes(target, node.get<SizeList>().values, ops::fixed_shape(node.type.shape).value()).id;
  });
}

}  // namespace fusile::passes
