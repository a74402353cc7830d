#include "ops/quantization.h"

#include <cmath>
#include <limits>

#include "ops/ops.h"

namespace fusile::ops {
namespace {

constexpr double kNaN = std::numeric_limits<double>::quiet_NaN();
constexpr double kInfinity = std::numeric_limits<double>::infinity();

struct Float8Format {
  int fraction_bits;
  int bias;
  double largest;
  /// If not, the bits of -0 are the only NaN.
  bool has_negative_zero;
};

Float8Format format_of(DType stored) {
  switch (stored) {
    case DType::Float8E4M3FN: return {3, 7, 448, true};
    case DType::Float8E4M3FNUZ: return {3, 8, 240, false};
    case DType::Float8E5M2: return {2, 15, 57344, true};
    case DType::Float8E5M2FNUZ: return {2, 16, 57344, false};
    default: FUSILE_UNREACHABLE();
  }
}

Value masked(Value x, int mask) { return binary(Op::And, x, mask); }

/// By way of float16, which processors convert at full speed even below the normal range.
Value decode_float8(Value bytes, DType stored) {
  constexpr int kHalfFractionBits = 10;
  constexpr int kHalfBias = 15;
  const Float8Format format = format_of(stored);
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

Value unpack_integers(Value bytes, DType stored) {
  const int bits = bits_of(stored);
  const i64 count = 8 / bits;
  const Array shifts(DType::UInt8, {count});
  for (i64 place = 0; place < count; ++place) write_element(shifts, place, place * bits);
  Value codes = binary(Op::ShiftRight, expand_dims(bytes, {-1}), constant(*bytes.graph, shifts));
  codes = masked(codes, (1 << bits) - 1);
  if (is_signed(stored)) codes = cast(binary(Op::Xor, codes, 1 << (bits - 1)), DType::Int8) - (1 << (bits - 1));
  Shape shape = bytes.shape();
  shape.back() = shape.back() * count;
  return reshape(codes, shape);
}

/// `parameter` in a shape that broadcasts to that of `x`.
Value spread(Value parameter, std::string_view what, Value x, Granularity granularity) {
  SizeEnv& sizes = x.sizes();
  if (granularity.block_size < 0) fail("the block size cannot be {}", granularity.block_size);
  if (product(parameter.shape()) == 1 && (granularity.block_size == 0 || parameter.rank() == 0)) {
    return reshape(parameter, {});
  }
  const int axis = normalize_axis(granularity.axis, x.rank());
  Shape expected{x.size(axis)};
  if (granularity.block_size > 0) {
    expected = x.shape();
    expected[axis] = ceil_div(expected[axis], granularity.block_size);
  }
  if (!sizes.is_equal(parameter.shape(), expected)) {
    fail("for {} along axis {}, the {} must have one element or the shape {}, got {}", sizes.describe(x.shape()), axis,
         what, sizes.describe(expected), sizes.describe(parameter.shape()));
  }
  if (granularity.block_size == 0) return align_at(parameter, axis, x.rank());
  return narrow(repeat(parameter, axis, granularity.block_size), axis, 0, x.size(axis));
}

void require_float_scale(Value scale) {
  if (!is_float(scale.dtype())) fail("a scale must be a float, got {}", name_of(scale.dtype()));
}

}  // namespace

bool is_packed(DType dtype) { return bits_of(dtype) < (is_float(dtype) ? 16 : 8); }

Value unpack(Value bytes, DType stored) {
  if (bytes.dtype() != DType::UInt8) fail("packed elements must be given as uint8, got {}", name_of(bytes.dtype()));
  if (!is_packed(stored)) fail("only 2- and 4-bit integers and 8-bit floats are packed, got {}", name_of(stored));
  if (is_float(stored)) return decode_float8(bytes, stored);
  return unpack_integers(bytes.rank() == 0 ? reshape(bytes, {1}) : bytes, stored);
}

Value unpacked_constant(Graph& graph, const Array& array) {
  if (!is_packed(array.dtype())) return constant(graph, array);
  const Array bytes =
      Array::borrow(array.data(), DType::UInt8, {static_cast<i64>(array.bytes())}, std::make_shared<Array>(array));
  const Value elements = narrow(unpack(constant(graph, bytes), array.dtype()), 0, 0, array.size());
  return reshape(elements, {array.shape().begin(), array.shape().end()});
}

Value round_to_float8(Value x, DType stored, bool saturates) {
  constexpr int kExponentBits = 0x7f800000;
  const Float8Format format = format_of(stored);
  x = cast(x, DType::Float32);
  const double limit = format.largest * (saturates ? 1 : 2);
  const Value bounded = clip(x, -limit, limit);
  const Value binade = bitcast(masked(bitcast(bounded, DType::Int32), kExponentBits), DType::Float32);
  const Value unit = maximum(binade, std::ldexp(1, 1 - format.bias)) * std::ldexp(1, -format.fraction_bits);
  Value rounded = unary(Op::Round, bounded / unit) * unit;
  if (!format.has_negative_zero) rounded = rounded + 0;
  if (saturates) return rounded;
  return where(greater(abs(rounded), format.largest), x * (stored == DType::Float8E5M2 ? kInfinity : kNaN), rounded);
}

Value quantize(Value x, Value scale, std::optional<Value> zero_point, DType stored, Granularity granularity,
               bool saturates) {
  require_float_scale(scale);
  if (!is_packed(stored) && (!is_integer(stored) || bits_of(stored) > 16)) {
    fail("quantizing to {} is not supported", name_of(stored));
  }
  const DType dtype = arithmetic_type(scale.dtype());
  Value scaled = cast(x, dtype) / spread(widen(scale), "scale", x, granularity);
  if (is_integer(stored)) scaled = unary(Op::Round, scaled);
  if (zero_point) scaled = scaled + spread(cast(*zero_point, dtype), "zero point", x, granularity);
  if (is_float(stored)) return round_to_float8(scaled, stored, saturates);
  if (!is_packed(stored)) return cast(scaled, stored);
  const double values = 1 << bits_of(stored);
  const double least = is_signed(stored) ? -values / 2 : 0;
  return cast(clip(scaled, least, least + values - 1), is_signed(stored) ? DType::Int8 : DType::UInt8);
}

Value dequantize(Value x, Value scale, std::optional<Value> zero_point, Granularity granularity) {
  require_float_scale(scale);
  // Every float type holds 8-bit numbers, and their differences.
  const bool is_wide = is_integer(x.dtype()) && bits_of(x.dtype()) > 8;
  const DType dtype = is_wide ? arithmetic_type(scale.dtype()) : scale.dtype();
  Value value = cast(x, dtype);
  if (zero_point) value = value - spread(cast(*zero_point, dtype), "zero point", x, granularity);
  return cast(value * spread(cast(scale, dtype), "scale", x, granularity), scale.dtype());
}

}  // namespace fusile::ops
