#include "passes/legalize/transpose_images.h"

#include <map>
#include <set>

#include "graph/rewriter.h"
#include "graph/winograd_form.h"

namespace fusile::passes {

Graph transpose_images(const Graph& graph) {
  // The first nodes on the way from such an input to such a convolution.
  std::set<NodeId> readers;
  for (NodeId id = 0; id < graph.size(); ++id) {
    if (graph[id].op != Op::Convolution) continue;
    const Shape& filter = graph[graph[id].operands[1]].type.shape;
    if (!suits_winograd(graph[id], filter)) continue;
    NodeId reader = id;
    const auto source = [&]() -> const Node& { return graph[graph[reader].operands.front()]; };
    while (class_of(source().op) == OpClass::View || source().op == Op::Gather) reader = graph[reader].operands.front();
    const Type& image = source().type;
    if (source().op == Op::Input && image.rank() == 4 && image.shape[1] == filter[1]) readers.insert(reader);
  }
  if (readers.empty()) return graph;

  std::map<NodeId, NodeId> copies;
  return rewrite(graph, [&](Graph& target, Node node, NodeId original) {
    if (readers.contains(original)) {
      NodeId& input = node.operands.front();
      if (!copies.contains(input)) {
        copies[input] = target.add({.op = Op::Copy, .operands = {input}, .layout = {0, 2, 3, 1}});
      }
      input = copies[input];
    }
    return target.add(std::move(node));
  });
}

}  // namespace fusile::passes
