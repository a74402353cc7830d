// A tensor with some elements replaced: the inverses of the reads in indexing.h and of `narrow`. The updates are
// broadcast to the shape that the read would give. With a reducer they are combined with the elements, and may collide.
#pragma once

#include "ops/selection.h"

namespace fusile::ops {

Value scatter(Value x, Selection selection, Value updates, std::optional<Reducer> reducer = {});
Value put(Value x, Value indices, Value updates, i64 axis, std::optional<Reducer> reducer = {});
Value put_along_axis(Value x, Value indices, Value updates, i64 axis, std::optional<Reducer> reducer = {});
/// The last axis of `indices` holds coordinates into `axes` of `x`; without any, into its first axes. The updates have
/// the other axes of `indices`, and then the other axes of `x`.
Value scatter_nd(Value x, Value indices, Value updates, const Axes& axes = {}, std::optional<Reducer> reducer = {});
/// `updates` has the rank of `x`, and its size along `axis` is the length of the slice.
Value put_slice(Value x, Value updates, i64 axis, const Expr& start, i64 step = 1);

}  // namespace fusile::ops
