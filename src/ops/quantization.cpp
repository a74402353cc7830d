#include "ops/quantization.h"

#include "ops/ops.h"

namespace fusile::ops {
namespace {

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
  if (is_float(stored)) return round_to_packed(scaled, stored, saturates);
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
