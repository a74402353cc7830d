// Integer arithmetic on sizes and indices.
#pragma once

#include <cstdint>

#include "support/error.h"

namespace fusile {

using i64 = std::int64_t;

inline i64 checked_add(i64 a, i64 b) {
  i64 sum = 0;
  if (__builtin_add_overflow(a, b, &sum)) fail("a size overflows 64 bits: {} + {}", a, b);
  return sum;
}

inline i64 checked_multiply(i64 a, i64 b) {
  i64 product = 0;
  if (__builtin_mul_overflow(a, b, &product)) fail("a size overflows 64 bits: {} × {}", a, b);
  return product;
}

/// Rounds towards minus infinity. `divisor` is positive.
constexpr i64 floor_divide(i64 value, i64 divisor) { return (value / divisor) - (value % divisor < 0 ? 1 : 0); }
constexpr i64 floor_remainder(i64 value, i64 divisor) {
  const i64 remainder = value % divisor;
  return remainder < 0 ? remainder + divisor : remainder;
}
constexpr i64 ceil_divide(i64 value, i64 divisor) { return floor_divide(value + divisor - 1, divisor); }
constexpr i64 round_up(i64 value, i64 multiple) { return ceil_divide(value, multiple) * multiple; }

}  // namespace fusile
