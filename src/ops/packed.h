// Integers below 8 bits and floats below 16. No kernel computes on them: they stay in bytes, and the arithmetic that
// unpacks them fuses like any other. Unpacked, the integers are int8 or uint8, and the floats are float32.
#pragma once

#include <cstdint>

#include "ops/value.h"

namespace fusile::ops {

/// The elements of type `stored` in uint8 `bytes`, along the last axis and from the low bits up.
Value unpack(Value bytes, DType stored);

/// Between elements and their codes: a uint8 for each, with its bits in the low places. What is encoded must be a value
/// of the type.
Value decode(Value codes, DType stored);
Value encode(Value x, DType stored);

/// How a number becomes a power of two.
enum class ToPower : std::uint8_t { Up, Down, Nearest };

/// The value of type `stored` for `x`. Beyond its range a float saturates, or else becomes infinite or NaN if the type
/// has those. An integer wraps, and a float that does not fit an integer type gives 0.
Value round_to_packed(Value x, DType stored, bool saturates = true, ToPower to_power = ToPower::Up);

/// The last axis holds a stream of bits, `from_bits` in each element and from the low bits up. Returns the first
/// `count` pieces of `to_bits`, as `dtype`; zeros follow the stream's end.
Value regroup_bits(Value x, int from_bits, int to_bits, const Expr& count, DType dtype);

}  // namespace fusile::ops
