// Derivatives of one part of a graph by another. They add nodes to that same graph, and so compose.
//
// Only floats and complex numbers have derivatives. A complex number counts as a pair of reals, so the gradient of a
// real function is ∂/∂real + i ∂/∂imag.
#pragma once

#include <optional>
#include <span>
#include <vector>

#include "ops/value.h"

namespace fusile::autodiff {

using ops::Value;
using Values = std::vector<Value>;

/// How fast `outputs` change while each of `inputs` changes at the rate of its tangent.
Values push_forward(const Values& outputs, const Values& inputs, const Values& tangents);

/// For each of `inputs`, the gradient of the sum of `outputs`, each weighted by its cotangent.
Values pull_back(const Values& outputs, const Values& inputs, const Values& cotangents);

/// The value as a node of its own. As an input, that counts only its own uses.
Value alias(Value x);

/// The value, without a derivative.
Value stop_gradient(Value x);

inline bool is_differentiable(DType dtype) { return is_float(part_type(dtype)); }

}  // namespace fusile::autodiff
