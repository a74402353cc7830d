#include "passes/legalize/concatenate_in_place.h"

#include <algorithm>
#include <set>

#include "graph/rewriter.h"
#include "ops/updates.h"
#include "passes/legalize/product_shapes.h"

namespace fusile::passes {

Graph concatenate_in_place(Graph graph) {
  const std::vector<NodeId> products = products_behind(graph);
  const auto ends_chain = [&](NodeId part) {
    return products[part] >= 0 && on_chip_origin(graph[products[part]]) != nullptr;
  };
  std::set<NodeId> joined;
  for (NodeId id = 0; id < graph.size(); ++id) {
    if (graph[id].op == Op::Concat && std::ranges::all_of(graph[id].operands, ends_chain)) joined.insert(id);
  }
  if (joined.empty()) return graph;
  return rewrite(graph, [&](Graph& result, Node node, NodeId original) {
    if (!joined.contains(original)) return result.add(std::move(node));
    const int axis = node.get<Axis>().axis;
    ops::Value whole{&result, result.add({.op = Op::Uninitialized, .type = node.type})};
    Expr start = 0;
    for (const NodeId operand : node.operands) {
      const ops::Value part{&result, operand};
      whole = put_slice(whole, part, axis, start, 1);
      start = start + part.size(axis);
    }
    return whole.id;
  });
}

}  // namespace fusile::passes
