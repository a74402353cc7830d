// Operations that only move elements. One that would change nothing returns its operand.
#pragma once

#include <optional>
#include <vector>

#include "ops/value.h"

namespace fusile::ops {

/// One size may be -1, to be inferred.
Value reshape(Value x, Shape shape);
Value squeeze(Value x, const Axes& axes);
/// The axes are those of the result.
Value expand_dims(Value x, const Axes& axes);
/// A tensor of the given rank that has the elements of `x`, with its axes starting at `first_axis`.
Value align_at(Value x, int first_axis, int rank);

Value transpose(Value x, const Axes& permutation);
Value move_axis(Value x, i64 from, i64 to);

Shape broadcast_shapes(SizeEnv& sizes, const Shape& a, const Shape& b);
Value broadcast_to(Value x, const Shape& shape);
inline Value zeros_like(Value x) { return broadcast_to(scalar_like(x, 0), x.shape()); }
/// Repeats the whole of `x` along each axis.
Value tile(Value x, const Shape& repeats);
/// Repeats each element along one axis.
Value repeat(Value x, i64 axis, const Expr& repeats);

/// As Python's `start:stop:step` on one axis: a negative bound counts from the end, and both are clamped.
Value slice(Value x, i64 axis, const Expr& start, const Expr& stop, i64 step = 1);
/// `length` elements from `start`, which must lie inside the axis.
Value narrow(Value x, i64 axis, const Expr& start, const Expr& length, i64 step = 1);
Value flip(Value x, i64 axis);

Value concat(const std::vector<Value>& parts, i64 axis);
std::vector<Value> split(Value x, i64 axis, const std::vector<Expr>& lengths);

/// On one axis. A negative amount crops.
struct Padding {
  Expr low;
  Expr high;
  i64 interior = 0;  ///< Between neighbouring elements.
};

/// Pads the last `padding.size()` axes with the scalar `fill`.
Value pad(Value x, const std::vector<Padding>& padding, Value fill);

}  // namespace fusile::ops
