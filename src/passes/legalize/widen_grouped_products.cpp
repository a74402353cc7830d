#include "passes/legalize/widen_grouped_products.h"

#include <algorithm>

#include "graph/rewriter.h"
#include "ops/grouped.h"
#include "ops/ops.h"
#include "ops/sorting.h"
#include "ops/sparse.h"
#include "support/dtype.h"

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

// Each group is filled up with zeros to whole blocks of the mean length, which makes at most two blocks for each. So
// one batched product does at most twice the work, and then each group adds up its blocks.
Value outer_in_blocks(Value left, Value right, Value ends, Multiplication multiplication) {
  Graph& graph = *left.graph;
  const Expr rows = left.size(0);
  const Expr groups = ends.size(0);
  const Expr height = max(ceil_div(rows, groups), 1);
  const Value bounds = pad(checked_ends(ends, rows), {{1, 0}}, ops::from_size(graph, 0));
  const Value first_blocks =
      where(less(bounds, 0), -1, (bounds / ops::from_size(graph, height)) + ops::iota(graph, {groups + 1}));
  const Value block = ops::iota(graph, {2 * groups, 1});
  const Value group = searchsorted(narrow(first_blocks, 0, 1, groups - 1), block, /*right=*/true);
  const Value first_row =
      take(bounds, group, 0) + ((block - take(first_blocks, group, 0)) * ops::from_size(graph, height));
  const Value row = first_row + ops::iota(graph, {height});
  const Value source = where(less(row, take(bounds, group + 1, 0)), maximum(row, 0), ops::from_size(graph, rows));
  const auto in_blocks = [&](Value x) { return take(pad(x, {{0, 1}, {}}, scalar_like(x, 0)), source, 0); };
  if (is_half(left.dtype())) multiplication = Multiplication::Widening;
  const Value products = dot_general(in_blocks(left), in_blocks(right), {{0}, {0}, {1}, {1}, multiplication});
  return reduce_segments(products, first_blocks, Reducer::Sum, 0);
}

}  // namespace

Graph widen_grouped_products(Graph graph, const Target& target) {
  if (!has_primitive(graph, Op::GroupedDot)) return graph;
  return rewrite(graph, [&](Graph& result, Node node, NodeId /*original*/) {
    if (node.op != Op::GroupedDot) return result.add(std::move(node));
    const auto operand = [&](int position) { return Value{&result, node.operands[position]}; };
    if (!sums_rows_of_groups(node))
      return widened_product(operand(0), operand(1), operand(2), multiplication_of(node)).id;
    const bool has_all_axes = operand(0).size(0) != 1 && std::ranges::count(node.type.shape, Expr(1)) == 0;
    if (target.has_ragged_depth && has_all_axes) return result.add(std::move(node));
    return cast(outer_in_blocks(operand(0), operand(1), operand(2), multiplication_of(node)), node.type.dtype).id;
  });
}

}  // namespace fusile::passes
