// Matrix products and convolutions.
#pragma once

#include <vector>

#include "ops/pooling.h"

namespace fusile::ops {

Value dot_general(Value left, Value right, DotAxes axes);

/// NumPy's matmul: leading axes broadcast, and a vector is a row on the left and a column on the right.
Value matmul(Value left, Value right);

/// `x` is [N, C, spatial…] and `weights` [O, C / groups, window…]. The window's sizes are taken from the weights.
Value convolution(Value x, Value weights, const std::vector<WindowAxis>& window, i64 groups = 1);

/// The gradient of `convolution` for its input, so `weights` is [C, O / groups, window…] and the padding crops the
/// result. A negative padding extends it.
Value transposed_convolution(Value x, Value weights, std::vector<WindowAxis> window, i64 groups = 1);

}  // namespace fusile::ops
