// Complex numbers, as their real and imaginary parts.
#pragma once

#include <functional>

#include "ops/value.h"

namespace fusile::ops {

/// Two floats of one type and shape.
struct Parts {
  Value real;
  Value imag;
};

/// The value of a complex type. The parts broadcast.
Value join_parts(Parts z);
/// A real value has zero for its imaginary part.
Parts parts_of(Value z);

/// The parts side by side, along a new last axis.
Value interleave(Parts z);
Parts deinterleave(Value pairs);

Parts each_part(Parts z, const std::function<Value(Value)>& apply);
/// The complex form of `product`, which is linear in both operands.
Parts multiply(Parts a, Parts b, const std::function<Value(Value, Value)>& product);

Parts operator+(Parts a, Parts b);
Parts operator*(Parts a, Parts b);
Parts operator/(Parts a, Parts b);
Parts conjugate(Parts z);
Parts polar(Value magnitude, Value angle);

/// Overflows only if the result does.
Value magnitude(Parts z);
/// In [-π, π], as C's atan2.
Value angle(Parts z);

/// Sqrt, Exp, Log, Sin, Cos, Sinh or Cosh. Branch cuts lie along the negative real axis.
Parts complex_function(Op op, Parts z);
Parts power(Parts base, Parts exponent);

}  // namespace fusile::ops
