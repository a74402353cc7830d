// A strided transposed convolution by polyphase decomposition, which multiplies none of the zeros that the stride
// inserts.
//
// With a stride of s, result number q·s + φ sees only every s-th tap of the window. So each *phase* φ is a convolution
// with a stride of one and a window of its own, and the result interleaves them. Phases whose windows are alike are the
// columns of one product. No window is filled up with zeros, which would spread a NaN beyond it.
#pragma once

#include <vector>

#include "ops/pooling.h"

namespace fusile::ops {

/// As `transposed_convolution`. It pins the sizes of the window.
Value convolve_by_phases(Value x, Value weights, const std::vector<WindowAxis>& window, i64 groups);

}  // namespace fusile::ops
