// Results whose length is the number of elements that a mask selects. The caller turns that number into a size.
#pragma once

#include "ops/value.h"

namespace fusile::ops {

/// An int64 scalar.
Value count_nonzero(Value x);

/// int64 [count, rank]: the coordinates of the elements that are not zero, in row-major order.
Value argwhere(Value x, const Expr& count);

/// The slices along `axis` at which the vector `mask` is true. It may be shorter than the axis.
Value compress(Value x, Value mask, i64 axis, const Expr& count);

}  // namespace fusile::ops
