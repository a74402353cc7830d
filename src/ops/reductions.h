// Reductions and scans. Reduced axes stay, with size 1; `squeeze` drops them.
#pragma once

#include "ops/value.h"

namespace fusile::ops {

/// Over no axes, the result is `x`.
Value reduce(Value x, Reducer reducer, const Axes& axes);
inline Value sum(Value x, const Axes& axes) { return reduce(x, Reducer::Sum, axes); }
Value mean(Value x, const Axes& axes);
Value log_sum_exp(Value x, const Axes& axes);

/// Each element combined with all before it on the axis or, if `exclusive`, those before it alone.
Value cumulative(Value x, Reducer reducer, i64 axis, bool exclusive = false);
/// The logarithm of the running sum of exponentials, without overflow or underflow.
Value cumulative_log_sum_exp(Value x, i64 axis);

}  // namespace fusile::ops
