// The elementwise operators, complex numbers and Fourier transforms.
#include "autodiff/derivatives.h"
#include "frontend/operators/definitions.h"
#include "ops/bounds.h"
#include "ops/integer_range.h"

namespace fusile::ops {
namespace {

bool is_whole(Value x) { return !is_float(part_type(x.dtype())); }

/// The operands as the two parts of a complex number.
Parts point(Value x, Value y) {
  const Shape shape = broadcast_shapes(x.sizes(), x.shape(), y.shape());
  return {broadcast_to(widen(x), shape), broadcast_to(widen(y), shape)};
}

}  // namespace

Value define_sqrt(Value x) { return unary(Op::Sqrt, x); }
Value define_exp(Value x) { return unary(Op::Exp, x); }
Value define_expm1(Value x) { return unary(Op::Expm1, x); }
Value define_log(Value x) { return unary(Op::Log, x); }
Value define_log1p(Value x) { return unary(Op::Log1p, x); }
Value define_log2(Value x) { return logarithm(x, 2); }
Value define_log10(Value x) { return logarithm(x, 10); }
Value define_erf(Value x) { return unary(Op::Erf, x); }
Value define_sin(Value x) { return unary(Op::Sin, x); }
Value define_cos(Value x) { return unary(Op::Cos, x); }
Value define_tan(Value x) { return unary(Op::Tan, x); }
Value define_asin(Value x) { return unary(Op::Asin, x); }
Value define_acos(Value x) { return unary(Op::Acos, x); }
Value define_atan(Value x) { return unary(Op::Atan, x); }
Value define_sinh(Value x) { return unary(Op::Sinh, x); }
Value define_cosh(Value x) { return unary(Op::Cosh, x); }
Value define_tanh(Value x) { return unary(Op::Tanh, x); }
Value define_asinh(Value x) { return unary(Op::Asinh, x); }
Value define_acosh(Value x) { return unary(Op::Acosh, x); }
Value define_atanh(Value x) { return unary(Op::Atanh, x); }
Value define_sign(Value x) { return sign(x); }
Value define_square(Value x) { return square(x); }
Value define_abs(Value x) { return is_complex(x.dtype()) ? magnitude(parts_of(x)) : abs(x); }
Value define_floor(Value x) { return is_whole(x) ? x : floor(x); }
Value define_ceil(Value x) { return is_whole(x) ? x : ceil(x); }
Value define_trunc(Value x) { return is_whole(x) ? x : where(less(x, 0), ceil(x), floor(x)); }
Value define_rint(Value x) { return unary(Op::Round, x); }
Value define_isnan(Value x) { return is_nan(x); }
Value define_isfinite(Value x) { return ~(is_nan(x) | define_isinf(x)); }
Value define_atan2(Value a, Value b) { return cast(angle(point(b, a)), a.dtype()); }
Value define_hypot(Value a, Value b) { return cast(magnitude(point(a, b)), a.dtype()); }
Value define_logaddexp(Value a, Value b) { return log_add_exp(a, b); }
Value define_fmod(Value a, Value b) { return binary(Op::Rem, a, b); }
Value define_minimum(Value a, Value b) { return minimum(a, b); }
Value define_maximum(Value a, Value b) { return maximum(a, b); }
Value define_where(Value condition, Value if_true, Value if_false) { return where(condition, if_true, if_false); }
Value define_cast(Value x, DType dtype) { return cast(x, dtype); }
Value define_bitcast(Value x, DType dtype) { return bitcast(x, dtype); }
Value define_stop_gradient(Value x) { return autodiff::stop_gradient(x); }

Value define_isinf(Value x) {
  if (is_complex(x.dtype())) return is_infinite(parts_of(x).real) | is_infinite(parts_of(x).imag);
  return is_whole(x) ? is_nan(x) : is_infinite(x);
}

Value define_clip(Value x, std::optional<Value> min, std::optional<Value> max) {
  if (min) x = bounded(Op::Max, x, *min);
  return max ? bounded(Op::Min, x, *max) : x;
}

Value round_by(Value x, const Operand& scale, bool is_fraction) {
  const Value wide = is_whole(x) ? cast(x, DType::Float64) : widen(x);
  if (!is_fraction) return cast(define_rint(wide / scale) * scale, x.dtype());
  // A number that overflows on the way has no such decimals.
  const Value scaled = wide * scale;
  const Value is_finite = define_isfinite(scaled);
  return cast(where(is_finite, define_rint(scaled) / scale, wide), x.dtype());
}

Value define_round(Value x, i64 decimals) {
  if (is_whole(x) && decimals >= 0) return x;
  if (decimals == 0) return define_rint(x);
  return round_by(x, std::pow(10.0, std::fabs(static_cast<double>(decimals))), decimals > 0);
}

Value define_remainder(Value a, Value b) {
  const Value rest = remainder(a, b);
  // A zero takes the divisor's sign too. Unlike a select of a zero, these keep the derivative.
  return is_integer(rest.dtype()) ? rest : where(less(b, 0), -(0 - rest), rest + 0);
}

Value define_floor_divide(Value a, Value b) {
  if (is_integer(a.dtype()) && is_integer(b.dtype()) && range_of(a).min >= 0 && range_of(b).min > 0) return a / b;
  const Value rest = binary(Op::Rem, a, b);
  const Value excess = cast(not_equal(rest, 0) & not_equal(less(rest, 0), less(b, 0)), rest.dtype());
  const Value quotient = a / b;
  if (is_integer(rest.dtype())) return quotient - excess;
  // The floor of the rounded quotient may be one too many.
  const Value whole = unary(Op::Round, (a - rest) / b) - excess;
  return where(equal(b, 0) | equal(whole, 0), floor(quotient), whole);
}

Value define_complex(Value real, Value imag) { return join_parts({real, imag}); }
Value define_polar(Value magnitude, Value angle) { return join_parts(polar(magnitude, angle)); }
Value define_real(Value x) { return parts_of(x).real; }
Value define_imag(Value x) { return parts_of(x).imag; }
Value define_conj(Value x) { return is_complex(x.dtype()) ? join_parts(conjugate(parts_of(x))) : x; }
Value define_angle(Value x) { return cast(angle(parts_of(widen(require_floats(x)))), part_type(x.dtype())); }
Value define_as_complex(Value x) { return join_parts(deinterleave(x)); }

Value define_as_real(Value x) {
  if (!is_complex(x.dtype())) fail("expected complex numbers, got {}", name_of(x.dtype()));
  return interleave(parts_of(x));
}

Value define_fft(Value x, const std::optional<Expr>& n, i64 axis) {
  return join_parts(fft(parts_of(x), n.value_or(x.size(axis)), axis));
}

Value define_ifft(Value x, const std::optional<Expr>& n, i64 axis) {
  return join_parts(ifft(parts_of(x), n.value_or(x.size(axis)), axis));
}

Value define_rfft(Value x, const std::optional<Expr>& n, i64 axis) {
  if (is_complex(x.dtype())) fail("expected a real signal, got {}", name_of(x.dtype()));
  return join_parts(rfft(x, n.value_or(x.size(axis)), axis));
}

Value define_irfft(Value x, const std::optional<Expr>& n, i64 axis) {
  return irfft(parts_of(x), n.value_or(2 * (x.size(axis) - 1)), axis);
}

}  // namespace fusile::ops
