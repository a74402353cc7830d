// Quantized numbers. No kernel computes on 2- and 4-bit integers or 8-bit floats: they stay in bytes, and the
// arithmetic that unpacks them fuses like any other.
#pragma once

#include <optional>

#include "ops/value.h"

namespace fusile::ops {

/// Whether the type is one of those that `unpack` gives.
bool is_packed(DType dtype);

/// The elements of type `stored` in uint8 `bytes`, along the last axis and from the low bits up: integers as int8 or
/// uint8, and floats as float32.
Value unpack(Value bytes, DType stored);

/// As `constant`, but the array may be of a packed type.
Value unpacked_constant(Graph& graph, const Array& array);

/// `x` rounded to an 8-bit float, as float32. Beyond the type's range it saturates, or else becomes infinite or NaN.
Value round_to_float8(Value x, DType stored, bool saturates);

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
