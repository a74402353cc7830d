// Integers and narrow floats that stand for real numbers, by a scale and a zero point.
#pragma once

#include <optional>

#include "ops/packed.h"

namespace fusile::ops {

/// A scale and its zero point have one element; or are vectors along `axis`; or, with a `block_size`, have the rank of
/// the tensor, and one entry for each block of that many elements along `axis`.
struct Granularity {
  i64 axis = -1;
  i64 block_size = 0;
};

/// `x / scale + zero_point`, rounded and saturated to `stored`, and held as `unpack` would give it.
Value quantize(Value x, Value scale, std::optional<Value> zero_point, DType stored, Granularity granularity = {},
               bool saturates = true);

/// `(x - zero_point) * scale`, in the scale's type.
Value dequantize(Value x, Value scale, std::optional<Value> zero_point, Granularity granularity = {});

}  // namespace fusile::ops
