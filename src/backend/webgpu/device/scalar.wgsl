// The integer primitives, comparisons and conversions. Each function has the name and the meaning that
// graph/primitives.h gives it. library.h says how a kernel gets them, and what the suffixes _T, _I and _F stand for.
//
// An 8- or 16-bit integer is held in 32 bits, and a 16-bit float as the float32 of the same value.

fn wrap_int8(a: i32) -> i32 { return (a << 24) >> 24; }

fn wrap_int16(a: i32) -> i32 { return (a << 16) >> 16; }

fn wrap_uint8(a: u32) -> u32 { return a & 0xff; }

fn wrap_uint16(a: u32) -> u32 { return a & 0xffff; }

// Mesa 22 gets a comparison wrong if it sees that one side is a widened int32 and the other a constant.
fn widen_i32(a: i32) -> i64 { return i64(a) + i64(arguments.zero); }

fn widen_u32(a: u32) -> u64 { return u64(a); }

// As functions, because wgpu refuses to convert a constant of 64 bits. NVIDIA's driver 580 gets a narrowed
// `a % 2` wrong if it can see how that is used.
fn narrow_i64(a: i64) -> i32 { return i32(a) + i32(arguments.zero); }

fn narrow_u64(a: u64) -> u32 { return u32(a) + arguments.zero; }

fn same_T(a: T) -> T { return a; }

fn lowest_i64() -> i64 { return bitcast<i64>(0x8000000000000000lu); }

fn fma_I(a: I, b: I, c: I) -> I { return a * b + c; }

// WGSL itself gives the dividend for the lowest value over -1.
fn div_I(a: I, b: I) -> I { return select(a / b, I(0), b == 0); }

// Vulkan leaves `%` undefined for negative operands.
fn fmod_I(a: I, b: I) -> I { return select(a - a / b * b, I(0), b == 0); }

// For indices, whose divisors are positive.
fn floor_div_I(a: I, b: I) -> I { return a / b - select(I(0), I(1), a / b * b > a); }

fn floor_mod_I(a: I, b: I) -> I { return a - floor_div_I(a, b) * b; }

const width_i32 = 32;

const width_u32 = 32;

const width_i64 = 64;

const width_u64 = 64;

fn is_shift_I(count: I) -> bool { return count >= 0 && count < width_I; }

fn shift_left_I(a: I, count: I) -> I { return select(I(0), a << (u32(count) % width_I), is_shift_I(count)); }

fn shift_right_I(a: I, count: I) -> I {
  return select(select(I(0), ~I(0), a < 0), a >> (u32(count) % width_I), is_shift_I(count));
}

fn is_nan_T(a: T) -> bool { return false; }

fn not_equal_F(a: F, b: F) -> bool { return is_nan_F(a) || is_nan_F(b) || a != b; }

// A driver may turn the negation of `a < b` into `a >= b`.
fn less_F(a: F, b: F) -> bool { return (a < b) & !is_nan_F(a) & !is_nan_F(b); }

fn less_equal_F(a: F, b: F) -> bool { return (a <= b) & !is_nan_F(a) & !is_nan_F(b); }

fn min_F(a: F, b: F) -> F { return select(b, a, is_nan_F(a) || (a < b && !is_nan_F(b))); }

fn max_F(a: F, b: F) -> F { return select(b, a, is_nan_F(a) || (a > b && !is_nan_F(b))); }

// Whether an element replaces the best so far. A NaN is the most extreme, and of equals the earlier one wins.
fn wins_T(is_further: bool, value: T, position: i64, best: T, best_position: i64) -> bool {
  if (is_nan_T(value) || is_nan_T(best)) { return is_nan_T(value) && (!is_nan_T(best) || position < best_position); }
  return select(is_further, position < best_position, value == best);
}

fn is_less_T(a: T, b: T) -> bool { return a < b; }

fn is_less_bool(a: bool, b: bool) -> bool { return !a && b; }

fn wins_argmax_T(value: T, position: i64, best: T, best_position: i64) -> bool {
  return wins_T(is_less_T(best, value), value, position, best, best_position);
}

fn wins_argmin_T(value: T, position: i64, best: T, best_position: i64) -> bool {
  return wins_T(is_less_T(value, best), value, position, best, best_position);
}

// The highest integer itself may not be a float; the power of two above it is.
fn truncate_to_i32_F(a: F) -> i32 { return select(select(i32(a), 0x7fffffff, a >= 2147483648.0), 0, is_nan_F(a)); }

fn truncate_to_u32_F(a: F) -> u32 { return select(select(u32(a), ~0u, a >= 4294967296.0), 0u, is_nan_F(a)); }

fn truncate_to_i64_F(a: F) -> i64 {
  return select(select(i64(a), 0x7fffffffffffffffli, a >= 9223372036854775808.0), 0li, is_nan_F(a));
}

fn truncate_to_u64_F(a: F) -> u64 { return select(select(u64(a), ~0lu, a >= 18446744073709551616.0), 0lu, is_nan_F(a)); }

// Truncates to a float32, and sets the last bit if that lost anything. Rounding the result again is like rounding once.
fn round_to_odd_u64(a: u64) -> f32 {
  let high = u32(a >> 32);
  let length = select(32 - countLeadingZeros(u32(a)), 64 - countLeadingZeros(high), high != 0);
  let lost = max(length, 24u) - 24;
  let kept = a >> lost;
  return f32(u32(kept) | u32((kept << lost) != a)) * power_of_two_f32(i32(lost));
}

fn round_to_odd_u32(a: u32) -> f32 { return round_to_odd_u64(u64(a)); }

fn round_to_odd_I(a: I) -> f32 { return select(1.0f, -1.0f, a < 0) * round_to_odd_u64(bitcast<u64>(abs(i64(a)))); }

fn round_to_odd_f64(a: f64) -> f32 {
  let nearest = f32(a);
  if (is_nan_f64(a) || f64(nearest) == a) { return nearest; }
  return bitcast<f32>((bitcast<u32>(nearest) - u32(abs(f64(nearest)) > abs(a))) | 1);
}

// To the nearest float32 whose last `dropped` bits are zero, and of two to the even one.
fn round_off(a: f32, dropped: u32) -> f32 {
  let bits = bitcast<u32>(a);
  let rounded = ((bits + (1u << (dropped - 1)) - 1 + ((bits >> dropped) & 1)) >> dropped) << dropped;
  return select(bitcast<f32>(rounded), nan_f32(), is_nan_f32(a));
}

fn round_to_bfloat16(a: f32) -> f32 { return round_off(a, 16u); }

// WGSL's own conversion may round either way, and promises nothing for what overflows.
fn round_to_float16(a: f32) -> f32 {
  let size = select(round_off(abs(a), 13u), round(abs(a) * 0x1p24f) * 0x1p-24f, abs(a) < 0x1p-14f);
  return select(copysign_f32(select(size, infinity_f32(), abs(a) >= 65520.0), a), nan_f32(), is_nan_f32(a));
}

fn bits_of_bfloat16(a: f32) -> u32 { return bitcast<u32>(a) >> 16; }

fn bfloat16_from_bits(bits: u32) -> f32 { return bitcast<f32>(bits << 16); }

fn bits_of_float16(a: f32) -> u32 { return pack2x16float(vec2(a, 0.0)); }

fn float16_from_bits(bits: u32) -> f32 { return unpack2x16float(bits).x; }
