#include "passes/legalize/product_shapes.h"

#include <algorithm>

namespace fusile::passes {
namespace {

Expr spatial_points(const Shape& shape) { return product(std::span(shape).subspan(2)); }

}  // namespace

ProductShape shape_of_product(const Graph& graph, const Node& product) {
  const Shape& result = product.type.shape;
  const Shape& right = graph[product.operands[1]].type.shape;
  if (product.op == Op::Convolution) {
    const i64 groups = product.get<ConvolutionSteps>().groups;
    return {groups, result[0] * spatial_points(result), floor_div(result[1], groups), right[1] * spatial_points(right)};
  }
  const auto& axes = product.get<DotAxes>();
  const std::size_t batch = axes.left_batch.size();
  const std::size_t columns = right.size() - batch - axes.right_contracted.size();
  const std::span all(result);
  Expr depth = 1;
  for (const int axis : axes.right_contracted) depth = depth * right[axis];
  return {fusile::product(all.first(batch)), fusile::product(all.subspan(batch, all.size() - batch - columns)),
          fusile::product(all.last(columns)), depth};
}

std::vector<NodeId> products_behind(const Graph& graph) {
  std::vector<NodeId> products(graph.size(), -1);
  for (NodeId id = 0; id < graph.size(); ++id) {
    const Op op = graph[id].op;
    if (is_dense_product(graph[id])) products[id] = id;
    if (class_of(op) != OpClass::Elementwise && op != Op::Reshape && op != Op::Transpose) continue;
    for (const NodeId operand : graph[id].operands) products[id] = std::max(products[id], products[operand]);
  }
  return products;
}

}  // namespace fusile::passes
