#include "reference/arithmetic.h"

#include <cmath>

#include "support/dtype.h"

namespace fusile::reference {
namespace {

using u64 = std::uint64_t;

i64 wrapping_negate(i64 value) { return static_cast<i64>(0 - static_cast<u64>(value)); }

/// Narrower unsigned types are zero-extended, so only uint64 differs from int64.
bool is_less(DType dtype, i64 a, i64 b) {
  return dtype == DType::UInt64 ? static_cast<u64>(a) < static_cast<u64>(b) : a < b;
}

i64 divide(DType dtype, i64 a, i64 b) {
  if (b == 0) return 0;
  if (dtype == DType::UInt64) return static_cast<i64>(static_cast<u64>(a) / static_cast<u64>(b));
  return b == -1 ? wrapping_negate(a) : a / b;
}

i64 remainder(DType dtype, i64 a, i64 b) {
  if (b == 0) return 0;
  if (dtype == DType::UInt64) return static_cast<i64>(static_cast<u64>(a) % static_cast<u64>(b));
  return b == -1 ? 0 : a % b;
}

i64 shift(Op op, DType dtype, i64 value, i64 count) {
  const bool all_out = count < 0 || count >= bits_of(dtype);
  if (op == Op::ShiftRight && is_signed(dtype)) return value >> (all_out ? 63 : count);
  if (all_out) return 0;
  return static_cast<i64>(op == Op::ShiftLeft ? static_cast<u64>(value) << count : static_cast<u64>(value) >> count);
}

}  // namespace

double apply(Op op, DType /*dtype*/, double a, double b) {
  switch (op) {
    case Op::Neg: return -a;
    case Op::Abs: return std::fabs(a);
    case Op::Floor: return std::floor(a);
    case Op::Ceil: return std::ceil(a);
    case Op::Round: return std::nearbyint(a);
    case Op::Sqrt: return std::sqrt(a);
    case Op::Exp: return std::exp(a);
    case Op::Expm1: return std::expm1(a);
    case Op::Log: return std::log(a);
    case Op::Log1p: return std::log1p(a);
    case Op::Tanh: return std::tanh(a);
    case Op::Erf: return std::erf(a);
    case Op::Sin: return std::sin(a);
    case Op::Cos: return std::cos(a);
    case Op::Tan: return std::tan(a);
    case Op::Asin: return std::asin(a);
    case Op::Acos: return std::acos(a);
    case Op::Atan: return std::atan(a);
    case Op::Sinh: return std::sinh(a);
    case Op::Cosh: return std::cosh(a);
    case Op::Asinh: return std::asinh(a);
    case Op::Acosh: return std::acosh(a);
    case Op::Atanh: return std::atanh(a);
    case Op::Add: return a + b;
    case Op::Sub: return a - b;
    case Op::Mul: return a * b;
    case Op::Div: return a / b;
    case Op::Rem: return std::fmod(a, b);
    case Op::Pow: return std::pow(a, b);
    case Op::Min: return std::isnan(a) || a < b ? a : b;
    case Op::Max: return std::isnan(a) || a > b ? a : b;
    case Op::Equal: return a == b ? 1 : 0;
    case Op::NotEqual: return a != b ? 1 : 0;
    case Op::Less: return a < b ? 1 : 0;
    case Op::LessEqual: return a <= b ? 1 : 0;
    default: FUSILE_UNREACHABLE();
  }
}

i64 apply(Op op, DType dtype, i64 a, i64 b) {
  switch (op) {
    case Op::Neg: return wrapping_negate(a);
    case Op::Abs: return is_less(dtype, a, 0) ? wrapping_negate(a) : a;
    case Op::Not: return dtype == DType::Bool ? a ^ 1 : ~a;
    case Op::Add: return static_cast<i64>(static_cast<u64>(a) + static_cast<u64>(b));
    case Op::Sub: return static_cast<i64>(static_cast<u64>(a) - static_cast<u64>(b));
    case Op::Mul: return static_cast<i64>(static_cast<u64>(a) * static_cast<u64>(b));
    case Op::Div: return divide(dtype, a, b);
    case Op::Rem: return remainder(dtype, a, b);
    case Op::Min: return is_less(dtype, a, b) ? a : b;
    case Op::Max: return is_less(dtype, a, b) ? b : a;
    case Op::And: return a & b;
    case Op::Or: return a | b;
    case Op::Xor: return a ^ b;
    case Op::ShiftLeft:
    case Op::ShiftRight: return shift(op, dtype, a, b);
    case Op::Equal: return a == b ? 1 : 0;
    case Op::NotEqual: return a != b ? 1 : 0;
    case Op::Less: return is_less(dtype, a, b) ? 1 : 0;
    case Op::LessEqual: return is_less(dtype, b, a) ? 0 : 1;
    default: FUSILE_UNREACHABLE();
  }
}

i64 float_to_integer(double value, DType to) {
  if (std::isnan(value)) return 0;
  const i64 lowest = std::get<i64>(lowest_of(to));
  if (value <= static_cast<double>(lowest)) return lowest;
  // The highest value itself may not be a double; the power of two above it is.
  if (value >= std::ldexp(1.0, bits_of(to) - (is_signed(to) ? 1 : 0))) return std::get<i64>(highest_of(to));
  return is_signed(to) ? static_cast<i64>(value) : static_cast<i64>(static_cast<u64>(value));
}

double integer_to_float(i64 value, DType from, DType to) {
  // Going to float32 by way of double would round twice.
  const auto convert = [&](auto whole) {
    return to == DType::Float32 ? double{static_cast<float>(whole)} : static_cast<double>(whole);
  };
  return from == DType::UInt64 ? convert(static_cast<u64>(value)) : convert(value);
}

}  // namespace fusile::reference
