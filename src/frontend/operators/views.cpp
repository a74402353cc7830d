// The operators that only move elements: views, gathers and updates.
#include <algorithm>

#include "frontend/kinds.h"
#include "frontend/operators/definitions.h"

namespace fusile::ops {
namespace {

/// A negative constant counts from the end.
Expr start_on(Value x, i64 axis, const Expr& start) {
  return start + (start.as_constant().value_or(0) < 0 ? x.size(axis) : 0);
}

Value diagonals_of(Value x) { return diagonal_numbers(*x.graph, x.size(-2), x.size(-1)); }

}  // namespace

Value define_reshape(Value x, const Shape& shape) { return reshape(x, shape); }
Value define_moveaxis(Value x, i64 source, i64 destination) { return move_axis(x, source, destination); }
Value define_squeeze(Value x, const Axes& axis) { return squeeze(x, axis); }
Value define_expand_dims(Value x, const Axes& axis) { return expand_dims(x, axis); }
Value define_broadcast_to(Value x, const Shape& shape) { return broadcast_to(x, shape); }
Value define_concat(const std::vector<Value>& parts, i64 axis) { return concat(parts, axis); }
Value define_concatenate(const std::vector<Value>& parts, i64 axis) { return concat(parts, axis); }
Value define_tril(Value x, Value k) { return where(less_equal(diagonals_of(x), k), x, 0); }
Value define_triu(Value x, Value k) { return where(less_equal(k, diagonals_of(x)), x, 0); }

Value define_transpose(Value x, const std::optional<Axes>& axes) {
  Axes order = axes_or_all(axes, x);
  if (!axes) std::ranges::reverse(order);
  return transpose(x, order);
}

Value define_swapaxes(Value x, i64 axis1, i64 axis2) {
  Axes order = axis_range(0, x.rank());
  std::swap(order[normalize_axis(axis1, x.rank())], order[normalize_axis(axis2, x.rank())]);
  return transpose(x, order);
}

Value define_stack(const std::vector<Value>& parts, i64 axis) {
  std::vector<Value> rows = parts;
  for (Value& row : rows) row = expand_dims(row, {axis});
  return concat(rows, axis);
}

Value define_flip(Value x, const std::optional<Axes>& axis) {
  for (const int along : normalize_axes(axes_or_all(axis, x), x.rank())) x = flip(x, along);
  return x;
}

Value define_tile(Value x, const Shape& reps) {
  Shape counts = reps;
  const int rank = std::max(x.rank(), static_cast<int>(counts.size()));
  counts.insert(counts.begin(), rank - counts.size(), 1);
  return tile(align_at(x, rank - x.rank(), rank), counts);
}

Value define_repeat(Value x, const Expr& repeats, std::optional<i64> axis) {
  return repeat(flat_without(axis, x), axis.value_or(0), repeats);
}

Value diagonal_from(Value x, const Axes& axes, const Expr& top, const Expr& left, const Expr& length) {
  const std::vector<int> last = normalize_axes(axes, x.rank());
  Axes order = axis_range(0, x.rank());
  std::erase_if(order, [&](i64 axis) { return axis == last[0] || axis == last[1]; });
  order.insert(order.end(), last.begin(), last.end());
  return einsum("...ii->...i", {narrow(narrow(transpose(x, order), -2, top, length), -1, left, length)});
}

Value define_diagonal(Value x, i64 offset, i64 axis1, i64 axis2) {
  const Expr top = min(-std::clamp<i64>(offset, -kMaxSize, 0), x.size(axis1));
  const Expr left = min(std::clamp<i64>(offset, 0, kMaxSize), x.size(axis2));
  return diagonal_from(x, {axis1, axis2}, top, left, min(x.size(axis1) - top, x.size(axis2) - left));
}

Value roll_to(Value x, i64 axis, const Expr& start) { return narrow(concat({x, x}, axis), axis, start, x.size(axis)); }

Value define_roll(Value x, const Expr& shift, i64 axis) {
  return roll_to(x, axis, x.size(axis) - mod(shift, max(x.size(axis), 1)));
}

Value define_narrow(Value x, i64 axis, const Expr& start, const Expr& length) {
  return narrow(x, axis, start_on(x, axis, start), length);
}

Value define_pad(Value x, const std::vector<Padding>& padding, Value fill) {
  for (const Padding& amount : padding) {
    if (amount.interior < 0) fail("interior padding cannot be negative, got {}", amount.interior);
  }
  return pad(x, padding, fill);
}

Value define_take(Value x, Value indices, std::optional<i64> axis) {
  return take(flat_without(axis, x), indices, axis.value_or(0));
}

Value define_take_along_axis(Value x, Value indices, i64 axis) { return take_along_axis(x, indices, axis); }
Value define_gather_nd(Value x, Value indices) { return gather_nd(x, indices); }

Value define_put(Value x, Value indices, Value updates, i64 axis, Combining reduce) {
  return put(x, indices, updates, axis, reducer_of(reduce));
}

Value define_put_along_axis(Value x, Value indices, Value updates, i64 axis, Combining reduce) {
  return put_along_axis(x, indices, updates, axis, reducer_of(reduce));
}

Value define_scatter_nd(Value x, Value indices, Value updates, const std::optional<Axes>& axes, Combining reduce) {
  return scatter_nd(x, indices, updates, axes.value_or(Axes()), reducer_of(reduce));
}

Value define_put_slice(Value x, Value updates, i64 axis, const Expr& start, i64 step) {
  return put_slice(x, updates, axis, start_on(x, axis, start), step);
}

}  // namespace fusile::ops
