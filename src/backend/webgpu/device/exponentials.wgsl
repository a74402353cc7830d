// Exponentials, logarithms and what follows from them. WGSL's own functions exist for float32 alone, and most of them
// have an absolute error, or overflow on the way. Each one here reduces its argument, and sums a series.

const ln2 = 0.6931471805599453;

// The first part has so few bits that its multiples are exact.
const ln2_parts_f32 = vec2(0.693115234375f, 3.1946184945309415e-05f);

const ln2_parts_f64 = vec2(0.6931471803691238lf, 1.9082149292705877e-10lf);

// The terms that a series needs in this type.
const exp_terms_f32 = 7;

const exp_terms_f64 = 14;

const log_terms_f32 = 5;

const log_terms_f64 = 11;

// For |x| up to ln 2 / 2.
fn expm1_near_zero_F(x: F) -> F {
  var sum = F(1);
  for (var n = exp_terms_F; n > 1; n--) { sum = fma(sum, x * (1 / F(n)), F(1)); }
  return x * sum;
}

fn exp_near_zero_f32(x: f32) -> f32 { return exp(x); }

fn exp_near_zero_f64(x: f64) -> f64 { return 1 + expm1_near_zero_f64(x); }

// exp(x + small) × 2^twos.
fn scaled_exp_F(x: F, small: F, twos: i32) -> F {
  let bounded = clamp(x, -2.0 * bias_F, 2.0 * bias_F);
  let n = round(bounded * (1 / ln2));
  let rest = opaque_F(fma(n, -ln2_parts_F.x, bounded)) + fma(n, -ln2_parts_F.y, small);
  return scale_F(exp_near_zero_F(rest), i32(n) + twos);
}

fn exp_F(x: F) -> F { return select(scaled_exp_F(x, 0.0, 0), x, is_nan_F(x)); }

fn expm1_F(x: F) -> F { return select(exp_F(x) - 1, expm1_near_zero_F(x), abs(x) < ln2 / 2 && !is_nan_F(x)); }

// 2 atanh(s) / s - 2.
fn atanh_tail_F(s: F) -> F {
  var sum = F(0);
  for (var n = log_terms_F; n > 0; n--) { sum = (sum + 2 / F(2 * n + 1)) * (s * s); }
  return sum;
}

// For 1 + x between the roots of a half and of two: twice the atanh of x / (2 + x), arranged to begin with x itself.
fn log1p_near_zero_F(x: F) -> F {
  let s = x / (2 + x);
  return copysign_F(fma(s, atanh_tail_F(s) - x, x), x);
}

fn log_F(x: F) -> F {
  let parts = factors_F(x);
  let n = F(parts.exponent);
  let usual = fma(n, ln2_parts_F.x, fma(n, ln2_parts_F.y, log1p_near_zero_F(opaque_F(parts.fraction - 1))));
  let at_most_zero = select(nan_F(), -infinity_F(), x == 0.0);
  return select(select(x, usual, is_finite_F(x)), at_most_zero, x <= 0.0 && !is_nan_F(x));
}

fn log1p_F(x: F) -> F { return select(log_F(1 + x), log1p_near_zero_F(x), x > -0.29 && x < 0.41 && !is_nan_F(x)); }

// The logarithm of a positive number as the sum of an upper half and a rest, to more digits than one float has.
fn long_log_F(x: F) -> vec2<F> {
  let parts = factors_F(x);
  let f = opaque_F(parts.fraction - 1);
  let s = f / (2 + f);
  let upper = upper_half_F(s);
  let remainder = opaque_F(opaque_F(f - 2 * upper) - upper * upper_half_F(f)) - upper * opaque_F(f - upper_half_F(f));
  let whole = opaque_F(F(parts.exponent) * ln2_parts_F.x);
  let small = F(parts.exponent) * ln2_parts_F.y + 2 * remainder / (2 + f) + s * atanh_tail_F(s);
  let first = upper_half_F(whole + 2 * upper + small);
  return vec2(first, opaque_F(opaque_F(whole - first) + 2 * upper) + small);
}

// Powers of whole numbers come out exact where they can.
fn power_of_size_F(x: F, y: F) -> F {
  if (x == 1.0) { return x; }
  if (x == 0.0 || !is_finite_F(x) || abs(y) > 1e20) { return select(F(0), infinity_F(), (x > 1.0) == (y > 0.0)); }
  if (x == floor(x) && y == floor(y) && y > 0.0 && y < 64.0) {
    var result = F(1);
    var square = x;
    for (var rest = u32(y); rest != 0; rest >>= 1) {
      if ((rest & 1) != 0) { result *= square; }
      square *= square;
    }
    return result;
  }
  let logarithm = long_log_F(x);
  let upper = upper_half_F(y);
  let small = opaque_F(y - upper) * logarithm.x + y * logarithm.y;
  return scaled_exp_F(opaque_F(upper * logarithm.x), clamp(small, -0.25, 0.25), 0);
}

fn pow_F(x: F, y: F) -> F {
  if ((y == 0.0 && !is_nan_F(y)) || (x == 1.0 && !is_nan_F(x))) { return F(1); }
  if (is_nan_F(x) || is_nan_F(y) || (x < 0.0 && is_finite_F(x) && is_finite_F(y) && y != floor(y))) { return nan_F(); }
  let is_odd = is_finite_F(y) && y == floor(y) && y / 2 != floor(y / 2);
  return copysign_F(power_of_size_F(abs(x), y), select(F(1), x, is_odd));
}

fn tanh_f32(x: f32) -> f32 {
  let z = x * x;
  let series = fma(fma(fma(fma(z, -1382.0 / 155925, 62.0 / 2835), z, -17.0 / 315), z, 2.0 / 15), z, -1.0 / 3);
  let far = 1 - 2 / (exp(2 * min(abs(x), 10.0)) + 1);
  return select(copysign_f32(select(far, fma(series * z, x, x), abs(x) < 0.4), x), x, is_nan_f32(x));
}

fn tanh_f64(x: f64) -> f64 {
  let e = expm1_f64(2 * min(abs(x), 20.0));
  return select(copysign_f64(e / (e + 2), x), x, is_nan_f64(x));
}

fn cosh_F(x: F) -> F {
  let half = scaled_exp_F(abs(x), 0.0, -1);
  return select(half + 0.25 / half, x, is_nan_F(x));
}

fn sinh_F(x: F) -> F {
  let e = expm1_F(abs(x));
  return copysign_F(select((e + e / (e + 1)) / 2, cosh_F(x), abs(x) > 20.0), x);
}

fn asinh_F(x: F) -> F {
  let a = abs(x);
  return copysign_F(select(log1p_F(a + a * a / (1 + sqrt(1 + a * a))), log_F(a) + ln2, a > 1e9), x);
}

fn acosh_F(x: F) -> F {
  let t = x - 1;
  return select(select(log1p_F(t + sqrt(t * (x + 1))), log_F(x) + ln2, x > 1e9), nan_F(), x < 1.0);
}

fn atanh_F(x: F) -> F {
  let a = abs(x);
  return copysign_F(select(log1p_F(2 * a / (1 - a)) / 2, select(nan_F(), infinity_F(), a == 1.0), a >= 1.0), x);
}

// 1 - 2^(a p(a)), with the polynomial of the CPU's back end. Near zero, Taylor's series keeps the error relative.
fn erf_f32(x: f32) -> f32 {
  let a = min(abs(x), 4.0);
  var p = fma(fma(fma(-4.56251323e-05, a, 0.0004571692), a, -0.00156042958), a, -0.00060410873);
  p = fma(fma(fma(fma(p, a, 0.0280623414), a, -0.148380881), a, -0.918438568), a, -1.62790716);
  let z = x * x;
  let series = fma(fma(fma(fma(fma(z, -1.0 / 1320, 1.0 / 216), z, -1.0 / 42), z, 0.1), z, -1.0 / 3), z, 1.0);
  return select(select(copysign_f32(1 - exp2(a * p), x), series * x * 1.1283791670955126, a < 0.5), x, is_nan_f32(x));
}

// Near zero, exp(-x²) times a series whose terms are all positive. Further out, a continued fraction for the rest to one.
fn erf_f64(x: f64) -> f64 {
  if (is_nan_f64(x)) { return x; }
  let a = min(abs(x), 7.0);
  let bell = 1.1283791670955126 * exp_f64(-a * a);
  if (a > 1.5) {
    var fraction = a;
    for (var n = 100; n > 0; n--) { fraction = a + f64(n) / (2 * fraction); }
    return copysign_f64(1 - bell / (2 * fraction), x);
  }
  var sum = 1.0lf;
  for (var n = 51; n > 1; n -= 2) { sum = 1 + sum * (2 * a * a) / f64(n); }
  return copysign_f64(bell * a * sum, x);
}

// WGSL's own `exp` promises nothing for an infinity.
fn fast_exp_f32(x: f32) -> f32 { return exp_f32(x); }
