// A transposed convolution as one product, which gives each element's whole window, and a sum of the windows where they
// overlap (col2im). It multiplies no zeros at all, but stores the windows unless each group has one channel.
#pragma once

#include <optional>
#include <vector>

#include "ops/pooling.h"

namespace fusile::ops {

/// As `transposed_convolution`. Absent unless a convolution would be narrow, or would mostly read padding.
std::optional<Value> convolve_by_overlap_add(Value x, Value weights, const std::vector<WindowAxis>& window, i64 groups);

}  // namespace fusile::ops
