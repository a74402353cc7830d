// Activation functions. Each passes NaN on, and rounds a 16-bit float once.
#pragma once

#include "ops/elementwise.h"

namespace fusile::ops {

inline Value relu(Value x) { return maximum(x, 0); }
inline Value leaky_relu(Value x, Operand slope) { return where(less_equal(x, 0), x * slope, x); }

Value sigmoid(Value x);
/// x · sigmoid(alpha · x)
Value silu(Value x, double alpha = 1);
Value gelu(Value x);
Value gelu_tanh(Value x);
Value softplus(Value x);
Value mish(Value x);
/// `x` where it is positive, and alpha · (exp(x / width) − 1) elsewhere.
Value elu(Value x, double alpha, double width = 1);
Value hard_sigmoid(Value x, double slope, double offset);

}  // namespace fusile::ops
