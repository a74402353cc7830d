#include "ops/packed.h"

#include <cmath>
#include <limits>
#include <numeric>

#include "ops/elementwise.h"
#include "ops/reductions.h"
#include "ops/views.h"

namespace fusile::ops {
namespace {

constexpr double kNaN = std::numeric_limits<double>::quiet_NaN();
constexpr double kInfinity = std::numeric_limits<double>::infinity();

// Of float32.
constexpr int kFractionBits = 23;
constexpr int kBias = 127;
constexpr int kExponentMask = 0x7f800000;

struct FloatFormat {
  int fraction_bits;
  int bias;
  double largest;
  /// If not, the bits of -0 are the only NaN.
  bool has_negative_zero = true;
};

FloatFormat format_of(DType stored) {
  switch (stored) {
    case DType::Float4E2M1: return {1, 1, 6};
    case DType::Float6E2M3: return {3, 1, 7.5};
    case DType::Float6E3M2: return {2, 3, 28};
    case DType::Float8E4M3FN: return {3, 7, 448};
    case DType::Float8E4M3FNUZ: return {3, 8, 240, false};
    case DType::Float8E5M2: return {2, 15, 57344};
    case DType::Float8E5M2FNUZ: return {2, 16, 57344, false};
    default: FUSILE_UNREACHABLE();
  }
}

Value masked(Value x, int mask) { return binary(Op::And, x, mask); }
Value shifted_up(Value x, int bits) { return binary(Op::ShiftLeft, x, bits); }
Value shifted_down(Value x, int bits) { return binary(Op::ShiftRight, x, bits); }

constexpr int kHalfFractionBits = 10;
constexpr int kHalfBias = 15;

/// By way of float16, which processors convert at full speed even below the normal range.
Value decode_float8(Value bytes, DType stored) {
  const FloatFormat format = format_of(stored);
  const auto as_half = [&](Value bits) {
    Value wide = binary(Op::ShiftLeft, bitcast(cast(bitcast(bits, DType::Int8), DType::Int16), DType::UInt16),
                        kHalfFractionBits - format.fraction_bits);
    // With four bits of exponent, a copy of the sign has landed in the fifth.
    if (format.fraction_bits == 3) wide = masked(wide, 0xbfff);
    return cast(bitcast(wide, DType::Float16), DType::Float32);
  };
  if (stored == DType::Float8E5M2) return as_half(bytes);
  Value value = as_half(bytes) * std::ldexp(1, kHalfBias - format.bias);
  // Its last exponent is an ordinary one, and float16's is not.
  if (stored == DType::Float8E5M2FNUZ) value = where(less(masked(bytes, 0x7f), 0x7c), value, as_half(bytes - 4));
  return where(format.has_negative_zero ? equal(masked(bytes, 0x7f), 0x7f) : equal(bytes, 0x80), kNaN, value);
}

/// Those below 8 bits have neither infinities nor NaN.
Value decode_finite(Value codes, DType stored) {
  const FloatFormat format = format_of(stored);
  const int sign = 1 << (bits_of(stored) - 1);
  const Value wide = cast(codes, DType::UInt16);
  const Value bits = shifted_up(masked(wide, sign - 1), kHalfFractionBits - format.fraction_bits) |
                     shifted_up(masked(wide, sign), 16 - bits_of(stored));
  return cast(bitcast(bits, DType::Float16), DType::Float32) * std::ldexp(1, kHalfBias - format.bias);
}

/// The code is float32's exponent, but for the least power, which is subnormal there, and for NaN.
Value decode_power(Value codes) {
  const Value bits = maximum(shifted_up(cast(codes, DType::Int32), kFractionBits), 1 << (kFractionBits - 1));
  return where(equal(codes, UINT8_MAX), kNaN, bitcast(bits, DType::Float32));
}

Value round_to_power(Value x, bool saturates, ToPower to_power) {
  const int carry = to_power == ToPower::Up        ? (1 << kFractionBits) - 1
                    : to_power == ToPower::Nearest ? 1 << (kFractionBits - 1)
                                                   : 0;
  const Value bits = minimum(bitcast(abs(x), DType::Int32), kExponentMask);
  // The least power has half the bits of the next.
  const int least = 1 << (kFractionBits - 1);
  const int second = to_power == ToPower::Up        ? least + 1
                     : to_power == ToPower::Nearest ? least + (least / 2)
                                                    : 2 * least;
  Value code = where(less(bits, second), 0, maximum(shifted_down(bits + carry, kFractionBits), 1));
  if (saturates) code = minimum(code, UINT8_MAX - 1);
  return decode_power(cast(where(is_nan(x), UINT8_MAX, code), DType::UInt8));
}

Value round_to_float(Value x, DType stored, bool saturates) {
  const FloatFormat format = format_of(stored);
  const bool is_finite = bits_of(stored) < 8;
  saturates = saturates || is_finite;
  const double limit = format.largest * (saturates ? 1 : 2);
  const Value bounded = clip(is_finite ? where(is_nan(x), 0, x) : x, -limit, limit);
  const Value binade = bitcast(masked(bitcast(bounded, DType::Int32), kExponentMask), DType::Float32);
  const Value unit = maximum(binade, std::ldexp(1, 1 - format.bias)) * std::ldexp(1, -format.fraction_bits);
  Value rounded = unary(Op::Round, bounded / unit) * unit;
  if (!format.has_negative_zero) rounded = rounded + 0;
  if (saturates) return rounded;
  return where(greater(abs(rounded), format.largest), x * (stored == DType::Float8E5M2 ? kInfinity : kNaN), rounded);
}

Value encode_float(Value x, DType stored) {
  const FloatFormat format = format_of(stored);
  const int sign = 1 << (bits_of(stored) - 1);
  const Value size = abs(x);
  const Value normal = shifted_down(bitcast(size, DType::Int32), kFractionBits - format.fraction_bits) -
                       ((kBias - format.bias) << format.fraction_bits);
  const Value subnormal = cast(size * std::ldexp(1, format.bias - 1 + format.fraction_bits), DType::Int32);
  Value code = where(less(size, std::ldexp(1, 1 - format.bias)), subnormal, normal);
  if (stored == DType::Float8E5M2) code = minimum(code, 0x7c);
  const Value is_negative = format.has_negative_zero ? less(bitcast(x, DType::Int32), 0) : less(x, 0);
  code = where(is_negative, code + sign, code);
  return cast(where(is_nan(x), format.has_negative_zero ? sign - 1 : sign, code), DType::UInt8);
}

/// 0, `step`, 2 × `step` and so on.
Value shifts(Value like, i64 count, int step) {
  const Array array(like.dtype(), {count});
  for (i64 place = 0; place < count; ++place) write_element(array, place, place * step);
  return constant(*like.graph, array);
}

/// Cuts each element of the last axis into `count` of `bits`.
Value split_bits(Value x, i64 count, int bits) {
  if (count == 1) return x;
  Shape shape = x.shape();
  shape.back() = shape.back() * count;
  const Value pieces = binary(Op::ShiftRight, expand_dims(x, {-1}), shifts(x, count, bits));
  return reshape(pieces & scalar(*x.graph, x.dtype(), (i64{1} << bits) - 1), shape);
}

Value sign_extended(Value codes, DType stored) {
  const int sign = 1 << (bits_of(stored) - 1);
  return is_signed(stored) ? cast(binary(Op::Xor, codes, sign), DType::Int8) - sign : codes;
}

}  // namespace

Value decode(Value codes, DType stored) {
  if (stored == DType::Float8E8M0) return decode_power(codes);
  if (is_float(stored)) return bits_of(stored) == 8 ? decode_float8(codes, stored) : decode_finite(codes, stored);
  return sign_extended(masked(codes, (1 << bits_of(stored)) - 1), stored);
}

Value encode(Value x, DType stored) {
  if (stored == DType::Float8E8M0) return cast(shifted_down(bitcast(x, DType::Int32), kFractionBits), DType::UInt8);
  return is_float(stored) ? encode_float(x, stored) : masked(bitcast(x, DType::UInt8), (1 << bits_of(stored)) - 1);
}

Value unpack(Value bytes, DType stored) {
  if (bytes.dtype() != DType::UInt8) fail("packed elements must be given as uint8, got {}", name_of(bytes.dtype()));
  if (!is_packed(stored)) fail("only integers below 8 bits and floats below 16 are packed, got {}", name_of(stored));
  const int bits = bits_of(stored);
  if (bits == 8) return decode(bytes, stored);
  if (bytes.rank() == 0) bytes = reshape(bytes, {1});
  if (is_float(stored))
    return decode(regroup_bits(bytes, 8, bits, floor_div(bytes.size(-1) * 8, bits), DType::UInt8), stored);
  const Value codes = binary(Op::ShiftRight, expand_dims(bytes, {-1}), shifts(bytes, 8 / bits, bits));
  Shape shape = bytes.shape();
  shape.back() = shape.back() * (8 / bits);
  return reshape(decode(codes, stored), shape);
}

Value round_to_packed(Value x, DType stored, bool saturates, ToPower to_power) {
  if (stored == DType::Float8E8M0) return round_to_power(cast(x, DType::Float32), saturates, to_power);
  if (is_float(stored)) return round_to_float(cast(x, DType::Float32), stored, saturates);
  const Value whole = cast(x, DType::Int32);
  const Value wrapped = decode(cast(whole, DType::UInt8), stored);
  return is_float(x.dtype()) ? where(equal(cast(wrapped, DType::Int32), whole), wrapped, 0) : wrapped;
}

Value regroup_bits(Value x, int from_bits, int to_bits, const Expr& count, DType dtype) {
  const int unit = std::gcd(from_bits, to_bits);
  const i64 units = to_bits / unit;
  Value pieces = cast(split_bits(x, from_bits / unit, unit), dtype);
  pieces = pad(pieces, {{0, (count * units) - pieces.size(-1)}}, scalar_like(pieces, 0));
  if (units == 1) return pieces;
  Shape shape = pieces.shape();
  shape.back() = count;
  shape.emplace_back(units);
  return squeeze(sum(binary(Op::ShiftLeft, reshape(pieces, shape), shifts(pieces, units, unit)), {-1}), {-1});
}

}  // namespace fusile::ops
