// What each elementwise primitive does to one element.
#pragma once

#include <cstdint>

#include "graph/primitives.h"
#include "support/arithmetic.h"

namespace fusile::reference {

/// Unary primitives ignore `b`, and comparisons give 0 or 1. Select, Cast and Bitcast are not covered.
double apply(Op op, DType dtype, double a, double b);

/// Integers and bools. The result is right modulo 2⁶⁴; the caller wraps it to the width of `dtype`.
i64 apply(Op op, DType dtype, i64 a, i64 b);

/// Truncates and saturates, with 0 for NaN.
i64 float_to_integer(double value, DType to);

/// The nearest value of `to` or, for the 16-bit floats, the nearest double.
double integer_to_float(i64 value, DType from, DType to);

}  // namespace fusile::reference
