#include "passes/legalize/widen_grouped_products.h"

#include "graph/rewriter.h"
#include "ops/grouped.h"
#include "ops/ops.h"

namespace fusile::passes {
namespace {

using ops::Value;

Value twice_if_single(Value x, int axis) {
  Shape shape = x.shape();
  if (shape[axis] == 1) shape[axis] = 2;
  return broadcast_to(x, shape);
}

Value widened_product(Value x, Value weights, Value ends, Multiplication multiplication) {
  const Expr rows = x.size(0);
  const Expr columns = weights.size(2);
  if (x.size(1) == 1) {
    x = pad(x, {{0, 1}}, scalar_like(x, 0));
    weights = pad(weights, {{0, 1}, {}}, scalar_like(x, 0));
  }
  if (rows == 1) ends = clip(cast(ends, DType::Int64), -1, 2) * 2;
  const Value product = grouped_dot(twice_if_single(x, 0), twice_if_single(twice_if_single(weights, 0), 2),
                                    twice_if_single(ends, 0), multiplication);
  return narrow(narrow(product, 0, 0, rows), 1, 0, columns);
}

}  // namespace

Graph widen_grouped_products(Graph graph) {
  if (!has_primitive(graph, Op::GroupedDot)) return graph;
  return rewrite(graph, [&](Graph& target, Node node, NodeId /*original*/) {
    if (node.op != Op::GroupedDot) return target.add(std::move(node));
    const auto operand = [&](int position) { return Value{&target, node.operands[position]}; };
    return widened_product(operand(0), operand(1), operand(2), multiplication_of(node)).id;
  });
}

}  // namespace fusile::passes
