#include "ops/grouped.h"

#include "ops/contractions.h"
#include "ops/elementwise.h"
#include "ops/indexing.h"
#include "ops/sorting.h"
#include "ops/sparse.h"
#include "ops/views.h"
#include "support/dtype.h"

namespace fusile::ops {

Value grouped_dot(Value x, Value weights, Value ends, Multiplication multiplication) {
  const DotAxes axes{.left_contracted = {1}, .right_contracted = {1}, .multiplication = multiplication};
  return emit(*x.graph, {.op = Op::GroupedDot, .operands = {x.id, weights.id, ends.id}, .attributes = axes});
}

// Each group is filled up with zeros to whole blocks of the mean length, which makes at most two blocks for each. So
// one batched product does at most twice the work, and then each group adds up its blocks.
Value grouped_outer(Value left, Value right, Value ends) {
  Graph& graph = *left.graph;
  const Expr rows = left.size(0);
  const Expr groups = ends.size(0);
  const Expr height = max(ceil_div(rows, groups), 1);
  const Value bounds = pad(closed_ends(ends, rows), {{1, 0}}, from_size(graph, 0));
  const Value first_blocks =
      where(less(bounds, 0), -1, (bounds / from_size(graph, height)) + iota(graph, {groups + 1}));
  const Value block = iota(graph, {2 * groups, 1});
  const Value group = searchsorted(narrow(first_blocks, 0, 1, groups - 1), block, /*right=*/true);
  const Value first_row = take(bounds, group, 0) + ((block - take(first_blocks, group, 0)) * from_size(graph, height));
  const Value row = first_row + iota(graph, {height});
  const Value source = where(less(row, take(bounds, group + 1, 0)), maximum(row, 0), from_size(graph, rows));
  const auto in_blocks = [&](Value x) { return take(pad(x, {{0, 1}, {}}, scalar_like(x, 0)), source, 0); };
  const Multiplication multiplication = is_half(left.dtype()) ? Multiplication::Widening : Multiplication::Plain;
  const Value products = dot_general(in_blocks(left), in_blocks(right), {{0}, {0}, {1}, {1}, multiplication});
  return cast(reduce_segments(products, first_blocks, Reducer::Sum, 0), left.dtype());
}

Value closed_ends(Value ends, const Expr& rows) {
  Graph& graph = *ends.graph;
  const Value end = cast(ends, DType::Int64);
  const Value all = from_size(graph, rows);
  const Value is_bad = less(end, pad(end, {{1, -1}}, from_size(graph, 0))) | greater(end, all);
  return where(is_bad, -1, where(equal(iota(graph, {end.size(-1)}), from_size(graph, end.size(-1) - 1)), all, end));
}

}  // namespace fusile::ops
