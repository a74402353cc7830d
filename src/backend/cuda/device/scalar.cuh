// The element types, and the primitives that no operator or library function spells exactly. Each function has the
// name and the meaning that graph/primitives.h gives it. Like every file here, this one needs no CUDA header.
#pragma once

namespace fusile {

using i8 = signed char;
using i16 = short;
using i32 = int;
using i64 = long long;
using u8 = unsigned char;
using u16 = unsigned short;
using u32 = unsigned;
using u64 = unsigned long long;
using f32 = float;
using f64 = double;

// The 16-bit floats are only loaded, stored and converted.
struct f16 {
  u16 bits;
};
struct bf16 {
  u16 bits;
};

template <typename A, typename B>
constexpr bool kSame = false;
template <typename A>
constexpr bool kSame<A, A> = true;
template <typename T>
constexpr bool kIsFloat = kSame<T, f32> || kSame<T, f64>;
template <typename T>
constexpr bool kIsHalf = kSame<T, f16> || kSame<T, bf16>;
template <typename T>
constexpr bool kIsSigned = T(-1) < T(0);

template <typename To, typename From>
__device__ To bitcast(From value) {
  static_assert(sizeof(To) == sizeof(From));
  To result;
  memcpy(&result, &value, sizeof(To));
  return result;
}

/// An integer in a type whose arithmetic wraps. A narrower one would be promoted to int, and could overflow.
template <typename T>
__device__ auto wrapping(T value) {
  if constexpr (sizeof(T) == 8) {
    return u64(value);
  } else {
    return u32(value);
  }
}

template <typename T>
__device__ T neg(T a) {
  return T(0 - wrapping(a));
}
template <typename T>
__device__ T abs(T a) {
  if constexpr (kSame<T, f32>) {
    // CUDA 13.0's assembler takes `fabs(a) >= 0` for true, which a NaN is not.
    return __uint_as_float(__float_as_uint(a) & 0x7fffffff);
  } else if constexpr (kIsFloat<T>) {
    return fabs(a);
  } else {
    return a < 0 ? neg(a) : a;
  }
}
template <typename T>
__device__ T add(T a, T b) {
  return T(wrapping(a) + wrapping(b));
}
template <typename T>
__device__ T sub(T a, T b) {
  return T(wrapping(a) - wrapping(b));
}
template <typename T>
__device__ T mul(T a, T b) {
  return T(wrapping(a) * wrapping(b));
}

using ::fma;
__device__ inline i32 fma(i32 a, i32 b, i32 c) { return add(mul(a, b), c); }

// The lowest value over -1 overflows.
template <typename T>
__device__ T div(T a, T b) {
  return b == 0 ? T(0) : kIsSigned<T> && b == T(-1) ? neg(a) : T(a / b);
}
template <typename T>
__device__ T fmod(T a, T b) {
  if constexpr (kIsFloat<T>) {
    return ::fmod(a, b);
  } else {
    return b == 0 || (kIsSigned<T> && b == T(-1)) ? T(0) : T(a % b);
  }
}

template <typename T>
__device__ T min(T a, T b) {
  return a != a || a < b ? a : b;
}
template <typename T>
__device__ T max(T a, T b) {
  return a != a || a > b ? a : b;
}
__device__ inline f32 min(f32 a, f32 b) {
  asm("min.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
  return a;
}
__device__ inline f32 max(f32 a, f32 b) {
  asm("max.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
  return a;
}

// A negative count is a very large one as a u64.
template <typename T>
__device__ T shift_left(T value, T count) {
  return u64(count) < 8 * sizeof(T) ? T(wrapping(value) << count) : T(0);
}
template <typename T>
__device__ T shift_right(T value, T count) {
  return u64(count) < 8 * sizeof(T) ? T(value >> count) : T(value < 0 ? -1 : 0);
}

__device__ inline f32 widen(f16 value) {
  f32 result;
  asm("cvt.f32.f16 %0, %1;" : "=f"(result) : "h"(value.bits));
  return result;
}
__device__ inline f32 widen(bf16 value) { return bitcast<f32>(u32(value.bits) << 16); }

/// Rounds two values to the 16-bit floats in one word. That is a full-rate instruction, and rounding one value is not.
template <typename Half>
__device__ u32 pack(f32 low, f32 high) {
  u32 word;
  if constexpr (kSame<Half, f16>) {
    asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(word) : "f"(high), "f"(low));
  } else {
    asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(word) : "f"(high), "f"(low));
  }
  return word;
}

/// Truncates, and sets the last bit if that lost anything. Rounding the result again is like rounding once.
__device__ inline f32 round_to_odd(f64 value) {
  const f32 truncated = __double2float_rz(value);
  return bitcast<f32>(bitcast<u32>(truncated) | u32(f64(truncated) != value));
}

template <typename To, typename From>
__device__ To cast(From value) {
  if constexpr (kSame<To, From>) {
    return value;
  } else if constexpr (kIsHalf<From>) {
    return cast<To>(widen(value));
  } else if constexpr (kIsHalf<To> && !kSame<From, f32>) {
    return cast<To>(sizeof(From) <= 2 ? f32(value) : round_to_odd(f64(value)));
  } else if constexpr (kSame<To, f16>) {
    return {u16(pack<f16>(value, 0))};
  } else if constexpr (kSame<To, bf16>) {
    // In the upper half it is already the float32 that `widen` gives.
    const u32 word = pack<bf16>(0, value);
    __builtin_assume((word & 0xffff) == 0);
    return {u16(word >> 16)};
  } else if constexpr (kIsFloat<From> && !kIsFloat<To> && !kSame<To, bool>) {
    constexpr u64 kHalfRange = u64(1) << (8 * sizeof(To) - 1);
    constexpr To kLowest = kIsSigned<To> ? To(kHalfRange) : To(0);
    // The highest value itself may not be a float; the power of two above it is.
    constexpr From kBeyond = From(kHalfRange) * (kIsSigned<To> ? 1 : 2);
    return value != value ? To(0) : value <= From(kLowest) ? kLowest : value >= kBeyond ? To(~kLowest) : To(value);
  } else {
    return To(value);
  }
}

/// Whether an element replaces the best so far. A NaN is the most extreme, and of equals the earlier one wins.
template <typename T>
__device__ bool wins(bool is_further, T value, i64 position, T best, i64 best_position) {
  const bool is_nan = value != value;
  const bool is_level = value == best || (is_nan && best != best);
  return is_level ? position < best_position : is_nan || is_further;
}
template <typename T>
__device__ bool wins_argmax(T value, i64 position, T best, i64 best_position) {
  return wins(value > best, value, position, best, best_position);
}
template <typename T>
__device__ bool wins_argmin(T value, i64 position, T best, i64 best_position) {
  return wins(value < best, value, position, best, best_position);
}

// For indices, whose divisors are positive.
template <typename T>
__device__ T floor_div(T value, T divisor) {
  return value / divisor - (value % divisor < 0 ? 1 : 0);
}
template <typename T>
__device__ T floor_mod(T value, T divisor) {
  const T remainder = value % divisor;
  return remainder < 0 ? remainder + divisor : remainder;
}

}  // namespace fusile
