// WGSL promises its own sine and cosine to eleven bits, and only up to pi.

const half_pi = 1.5707963267948966;

// All parts but the last have so few bits that their multiples are exact, for angles up to the limit below.
const half_pi_parts_f32 = vec4(1.5703125f, 0.0004837512969970703f, 7.549533620476723e-08f, 2.563344151594519e-12f);

const half_pi_parts_f64 =
    vec4(1.5707963267341256lf, 6.077100506303966e-11lf, 2.0222662487111665e-21lf, 8.4784276603689e-32lf);

const largest_plain_angle_f32 = 8192.0;

const largest_plain_angle_f64 = 1048576.0;

const sine_terms_f32 = 5;

const sine_terms_f64 = 9;

const atan_terms_f32 = 5;

const atan_terms_f64 = 11;

// So many right angles, and a rest of at most half of one.
struct Angle_F {
  quarters: i32,
  rest: F,
}

// 64 bits of 2 / pi, the first of which has the weight 2^-first.
fn bits_of_two_over_pi(first: i32) -> u64 {
  var words = array(
    0x0000000000000000lu, 0xa2f9836e4e441529lu, 0xfc2757d1f534ddc0lu, 0xdb6295993c439041lu, 0xfe5163abdebbc561lu,
    0xb7246e3a424dd2e0lu, 0x06492eea09d1921clu, 0xfe1deb1cb129a73elu, 0xe88235f52ebb4484lu, 0xe99c7026b45f7e41lu,
    0x3991d639835339f4lu, 0x9c845f8bbdf9283blu, 0x1ff897ffde05980flu, 0xef2f118b5a0a6d1flu, 0x6d367ecf27cb09b7lu,
    0x4f463f669e5fea2dlu, 0x7527bac7ebe5f17blu, 0x3d0739f78a5292ealu, 0x6bfb5fb11f8d5d08lu, 0x56033046fc7b6bablu,
  );
  let word = (first + 63) / 64;
  let shift = u32(first + 63) % 64;
  return (words[word] << shift) | ((words[word + 1] >> 1) >> (63 - shift));
}

// The upper half of a product, but for the last carry.
fn high_product(a: u64, b: u64) -> u64 {
  let low = 0xfffffffflu;
  return (a >> 32) * (b >> 32) + (((a >> 32) * (b & low)) >> 32) + (((a & low) * (b >> 32)) >> 32);
}

// Of a positive angle. A large one is multiplied by those bits of 2 / pi that do not just add whole turns.
fn reduce_angle_F(x: F) -> Angle_F {
  if (x < largest_plain_angle_F) {
    let n = round(x * (1 / half_pi));
    var rest = x;
    for (var part = 0; part < 4; part++) { rest = opaque_F(fma(-n, half_pi_parts_F[part], rest)); }
    return Angle_F(i32(n), rest);
  }
  let size = fields_F(x);
  let turns = size.significand * bits_of_two_over_pi(size.exponent - 1) +
              high_product(size.significand, bits_of_two_over_pi(size.exponent + 63));
  return Angle_F(i32((turns + (1lu << 61)) >> 62), F(bitcast<i64>(turns << 2)) * (half_pi * 0x1p-64));
}

// The cosine and the sine.
fn on_circle_F(angle: Angle_F) -> vec2<F> {
  var sums = vec2(F(1));
  for (var n = 2 * sine_terms_F; n > 0; n -= 2) {
    sums = 1 - sums * (angle.rest * angle.rest) * vec2(1 / F(n * (n - 1)), 1 / F(n * (n + 1)));
  }
  sums.y *= angle.rest;
  let turned = select(sums, vec2(-sums.y, sums.x), (angle.quarters & 1) != 0);
  return select(turned, -turned, (angle.quarters & 2) != 0);
}

fn cos_and_sin_F(x: F) -> vec2<F> {
  if (!is_finite_F(x)) { return vec2(nan_F()); }
  return on_circle_F(reduce_angle_F(abs(x))) * vec2(1.0, copysign_F(F(1), x));
}

fn cos_F(x: F) -> F { return cos_and_sin_F(x).x; }

fn sin_F(x: F) -> F { return cos_and_sin_F(x).y; }

fn tan_F(x: F) -> F {
  let point = cos_and_sin_F(x);
  return point.y / point.x;
}

// exp(i pi k / n), where n is a power of two.
fn unit_root_F(k: i32, n: i32) -> vec2<F> {
  let quarters = F(2 * k) * power_of_two_F(-countTrailingZeros(n));
  return on_circle_F(Angle_F(i32(round(quarters)), (quarters - round(quarters)) * half_pi));
}

// Of at most one. Two halvings of the angle make the series short.
fn atan_of_small_F(x: F) -> F {
  let half = x / (1 + sqrt(1 + x * x));
  let t = half / (1 + sqrt(1 + half * half));
  var sum = F(0);
  for (var n = atan_terms_F; n >= 0; n--) { sum = 1 / F(2 * n + 1) - sum * (t * t); }
  return select(4 * t * sum, x, x < 1e-9);
}

// Of a point in the first quadrant.
fn angle_of_F(x: F, y: F) -> F {
  let small = atan_of_small_F(min(x, y) / max(x, y));
  return select(small, half_pi - small, y > x);
}

fn atan_F(x: F) -> F { return select(copysign_F(angle_of_F(F(1), min(abs(x), 1e30)), x), x, is_nan_F(x)); }

fn asin_F(x: F) -> F {
  if (is_nan_F(x) || abs(x) > 1.0) { return nan_F(); }
  return copysign_F(angle_of_F(sqrt((1 - x) * (1 + x)), abs(x)), x);
}

fn acos_F(x: F) -> F {
  if (is_nan_F(x) || abs(x) > 1.0) { return nan_F(); }
  return 2 * angle_of_F(sqrt(1 + x), sqrt(1 - x));
}
