#include "ops/grouped.h"

#include "ops/elementwise.h"
#include "ops/indexing.h"
#include "ops/views.h"

namespace fusile::ops {

Value grouped_dot(Value x, Value weights, Value ends, Multiplication multiplication) {
  const DotAxes axes{.left_contracted = {1}, .right_contracted = {1}, .multiplication = multiplication};
  return emit(*x.graph, {.op = Op::GroupedDot, .operands = {x.id, weights.id, ends.id}, .attributes = axes});
}

Value grouped_outer(Value left, Value right, Value ends, Multiplication multiplication) {
  const DotAxes axes{.left_contracted = {0}, .right_contracted = {0}, .multiplication = multiplication};
  return emit(*left.graph, {.op = Op::GroupedDot, .operands = {left.id, right.id, ends.id}, .attributes = axes});
}

Value without_further_rows(Value x, Value ends) {
  const Value end = cast(narrow(ends, -1, ends.size(-1) - 1, 1), DType::Int64);
  return where(less(iota(*x.graph, {x.size(-2), 1}), expand_dims(end, {-1})), x, 0);
}

Value checked_ends(Value ends, const Expr& rows) {
  Graph& graph = *ends.graph;
  const Value end = cast(ends, DType::Int64);
  return where(less(end, pad(end, {{1, -1}}, from_size(graph, 0))) | greater(end, from_size(graph, rows)), -1, end);
}

Value closed_ends(Value ends, const Expr& rows) {
  Graph& graph = *ends.graph;
  const Value end = checked_ends(ends, rows);
  const Value is_last = equal(iota(graph, {end.size(-1)}), from_size(graph, end.size(-1) - 1));
  return where(is_last & greater(end, -1), from_size(graph, rows), end);
}

}  // namespace fusile::ops
