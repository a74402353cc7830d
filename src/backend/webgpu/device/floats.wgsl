// The fields of floats. WGSL lets a compiler assume that no value is a NaN or infinite, so tests for those look at
// the bits, and no constant expression makes one.

fn float32_from_bits(bits: u32) -> f32 { return bitcast<f32>(bits); }

// NVIDIA's driver 580 gets a choice between 0 and an infinity wrong if it knows both.
fn float64_from_bits(bits: u64) -> f64 { return opaque_f64(bitcast<f64>(bits)); }

fn infinity_f32() -> f32 { return float32_from_bits(0x7f800000u); }

fn infinity_f64() -> f64 { return float64_from_bits(0x7ff0000000000000lu); }

fn nan_f32() -> f32 { return float32_from_bits(0x7fc00000u); }

fn nan_f64() -> f64 { return float64_from_bits(0x7ff8000000000000lu); }

fn is_nan_f32(a: f32) -> bool { return (bitcast<u32>(a) & 0x7fffffff) > 0x7f800000; }

fn is_nan_f64(a: f64) -> bool { return (bitcast<u64>(a) & 0x7ffffffffffffffflu) > 0x7ff0000000000000lu; }

fn is_finite_f32(a: f32) -> bool { return (bitcast<u32>(a) & 0x7f800000) != 0x7f800000; }

fn is_finite_f64(a: f64) -> bool { return (bitcast<u64>(a) & 0x7ff0000000000000lu) != 0x7ff0000000000000lu; }

fn copysign_f32(size: f32, sign: f32) -> f32 {
  return bitcast<f32>((bitcast<u32>(size) & 0x7fffffff) | (bitcast<u32>(sign) & 0x80000000u));
}

fn copysign_f64(size: f64, sign: f64) -> f64 {
  return bitcast<f64>((bitcast<u64>(size) & 0x7ffffffffffffffflu) | (bitcast<u64>(sign) & 0x8000000000000000lu));
}

// Drivers rearrange sums as if they were exact. They cannot look through these.
fn opaque_f32(a: f32) -> f32 { return bitcast<f32>(bitcast<u32>(a) ^ arguments.zero); }

fn opaque_f64(a: f64) -> f64 { return bitcast<f64>(bitcast<u64>(a) ^ u64(arguments.zero)); }

// The same for the operands of a primitive. All three differ, so that none undoes another or has an equal result.
fn hide_left_f32(a: f32) -> f32 { return bitcast<f32>(bitcast<u32>(a) + arguments.zero); }

fn hide_left_f64(a: f64) -> f64 { return bitcast<f64>(bitcast<u64>(a) + u64(arguments.zero)); }

fn hide_right_f32(a: f32) -> f32 { return bitcast<f32>(bitcast<u32>(a) | arguments.zero); }

fn hide_right_f64(a: f64) -> f64 { return bitcast<f64>(bitcast<u64>(a) | u64(arguments.zero)); }

// The product of two such halves is exact.
fn upper_half_f32(a: f32) -> f32 { return bitcast<f32>(bitcast<u32>(a) & 0xfffff000u); }

fn upper_half_f64(a: f64) -> f64 { return bitcast<f64>(bitcast<u64>(a) & 0xfffffffff8000000lu); }

// The bits of the fraction, and the bias of the exponent.
const digits_f32 = 23;

const digits_f64 = 52;

const bias_f32 = 127;

const bias_f64 = 1023;

// For the exponents of normal numbers.
fn power_of_two_f32(n: i32) -> f32 { return bitcast<f32>((n + bias_f32) << digits_f32); }

fn power_of_two_f64(n: i32) -> f64 { return bitcast<f64>(i64(n + bias_f64) << digits_f64); }

// a × 2^n, for an `a` near one. The first half goes into the exponent, so that no compiler joins the two.
fn scale_f32(a: f32, n: i32) -> f32 {
  let half = clamp(n, -240, 240) / 2;
  return bitcast<f32>(bitcast<i32>(a) + (half << digits_f32)) * power_of_two_f32(clamp(n, -240, 240) - half);
}

fn scale_f64(a: f64, n: i32) -> f64 {
  let half = clamp(n, -2000, 2000) / 2;
  return bitcast<f64>(bitcast<i64>(a) + (i64(half) << digits_f64)) * power_of_two_f64(clamp(n, -2000, 2000) - half);
}

// A size as significand × 2^exponent.
struct Fields {
  significand: u64,
  exponent: i32,
}

fn bits_of_size_f32(a: f32) -> u64 { return u64(bitcast<u32>(a) & 0x7fffffff); }

fn bits_of_size_f64(a: f64) -> u64 { return bitcast<u64>(a) & 0x7ffffffffffffffflu; }

fn fields_F(a: F) -> Fields {
  let bits = bits_of_size_F(a);
  let biased = max(bits >> digits_F, 1lu);
  return Fields(bits - ((biased - 1) << digits_F), i32(biased) - bias_F - digits_F);
}

// A positive number as fraction × 2^exponent, with the fraction between the roots of a half and of two.
struct Factors_F {
  fraction: F,
  exponent: i32,
}

fn factors_f32(a: f32) -> Factors_f32 {
  let is_subnormal = bitcast<i32>(a) < 0x800000;
  let bits = select(bitcast<i32>(a), bitcast<i32>(f32(bitcast<i32>(a))), is_subnormal);
  let exponent = (bits - 0x3f3504f3) >> digits_f32;
  return Factors_f32(bitcast<f32>(bits - (exponent << digits_f32)), exponent - select(0, 149, is_subnormal));
}

fn factors_f64(a: f64) -> Factors_f64 {
  let is_subnormal = bitcast<i64>(a) < 0x10000000000000li;
  let bits = select(bitcast<i64>(a), bitcast<i64>(f64(bitcast<i64>(a))), is_subnormal);
  let exponent = (bits - 0x3fe6a09e667f3bcdli) >> digits_f64;
  return Factors_f64(bitcast<f64>(bits - (exponent << digits_f64)), i32(exponent) - select(0, 1074, is_subnormal));
}

fn rint_f32(a: f32) -> f32 { return round(a); }

// On some processors, Mesa's own takes 1.5 to 1.
fn rint_f64(a: f64) -> f64 {
  let below = floor(abs(a));
  let rest = abs(a) - below;
  let goes_up = rest > 0.5 || (rest == 0.5 && (u64(below) & 1) != 0);
  return copysign_f64(select(below, below + 1, goes_up), a);
}

// Neither zero nor infinite nor a NaN.
fn is_ordinary_f32(a: f32) -> bool { return (bitcast<u32>(a) & 0x7fffffff) - 1 < 0x7f7fffff; }

// A GPU's root is approximate, and the remainder mends it. That of a tiny number would be flushed to zero.
fn sqrt_f32(a: f32) -> f32 {
  if (rounds_exactly) { return opaque_f32(sqrt(a)); }
  let is_tiny = a < 0x1p-90f;
  let scaled = a * select(1.0, 0x1p32f, is_tiny);
  let rough = opaque_f32(sqrt(scaled));
  // Newton's step errs upwards, if at all.
  let mended = opaque_f32(fma(fma(-rough, rough, scaled), 0.5 / rough, rough));
  let below = bitcast<f32>(bitcast<u32>(mended) - 1);
  let nearest = select(mended, below, fma(-below, mended, scaled) <= 0.0);
  return select(rough, nearest, is_ordinary_f32(rough)) * select(1.0, 0x1p-16f, is_tiny);
}

// Drivers take a root to be positive, though that of -0 is -0.
fn sqrt_f64(a: f64) -> f64 { return opaque_f64(sqrt(a)); }

// A GPU multiplies by an approximate reciprocal, so that 6 / 3 may fall short of 2. The remainder mends that.
fn div_f32(a: f32, b: f32) -> f32 {
  if (rounds_exactly) { return a / b; }
  // The reciprocal of a huge divisor would be flushed to zero, and so would the remainder of a tiny dividend.
  let scale = select(select(1.0, 0x1p32f, abs(a) < 0x1p-90f), 0.25, abs(b) > 0x1p126f);
  let dividend = a * scale;
  let divisor = b * scale;
  let reciprocal = 1 / divisor;
  let rough = opaque_f32(dividend * reciprocal);
  let mended = fma(fma(-rough, divisor, dividend), reciprocal, rough);
  return select(rough, mended, is_ordinary_f32(rough));
}

fn div_f64(a: f64, b: f64) -> f64 { return a / b; }

// Exact: the dividend's significand is shifted in a few bits at a time.
fn fmod_F(a: F, b: F) -> F {
  if (!is_finite_F(a) || is_nan_F(b) || b == 0.0) { return nan_F(); }
  if (abs(a) < abs(b)) { return a; }
  let dividend = fields_F(a);
  let divisor = fields_F(b);
  var rest = dividend.significand % divisor.significand;
  for (var shift = dividend.exponent - divisor.exponent; shift > 0; shift -= 10) {
    rest = (rest << u32(min(shift, 10))) % divisor.significand;
  }
  let parts = factors_F(F(rest));
  return copysign_F(select(scale_F(parts.fraction, parts.exponent + divisor.exponent), 0.0, rest == 0), a);
}
