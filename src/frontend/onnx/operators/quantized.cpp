// Quantization, and quantized products. Each is spelled as it is defined; the passes find the integer arithmetic.
#include <algorithm>
#include <bit>

#include "frontend/onnx/operators.h"
#include "ops/gguf.h"
#include "ops/ops.h"
#include "ops/quantization.h"

namespace fusile::onnx {
namespace {

using namespace ops;

Granularity granularity_of(Call& call) { return {call.integer("axis", 1), call.integer("block_size", 0)}; }

Value byte_input(const Call& call, std::size_t position) {
  const Value value = call.input(position);
  if (!is_byte(value.dtype())) fail("input {} must be int8 or uint8, got {}", position, name_of(value.dtype()));
  return value;
}

std::optional<Value> zero_point_of(const Call& call, Value x, std::size_t position) {
  const std::optional<Value> zero_point = call.optional_input(position);
  if (zero_point && zero_point->dtype() != x.dtype()) {
    fail("a zero point of type {} does not go with a tensor of {}", name_of(zero_point->dtype()), name_of(x.dtype()));
  }
  return zero_point;
}

Value import_quantize(Call& call) {
  const std::optional<Value> zero_point = call.optional_input(2);
  DType stored = zero_point ? zero_point->dtype() : DType::UInt8;
  if (const i64 code = call.integer("output_dtype", 0); code != 0) {
    stored = packed_type(code) ? *packed_type(code) : call.dtype("output_dtype");
  }
  const Value scale = call.integer("precision", 0) != 0 ? cast(call.input(1), call.dtype("precision")) : call.input(1);
  return quantize(call.input(0), scale, zero_point, stored, granularity_of(call), call.flag("saturate", true));
}

Value import_dequantize(Call& call) {
  const Value x = call.input(0);
  const DType dtype = call.integer("output_dtype", 0) != 0 ? call.dtype("output_dtype") : call.input(1).dtype();
  return dequantize(x, cast(call.input(1), dtype), zero_point_of(call, x, 2), granularity_of(call));
}

Values import_dynamic_quantize(Call& call) {
  const Value x = call.input(0);
  if (x.dtype() != DType::Float32) fail("expected float32, got {}", name_of(x.dtype()));
  // Row by row first, which all workers can share, and which can join the kernel that makes the rows.
  const auto extreme = [&](Reducer reducer) {
    const Value of_rows = x.rank() > 1 ? reduce(x, reducer, {-1}) : x;
    return reshape(reduce(of_rows, reducer, axis_range(0, x.rank())), {});
  };
  const Value least = minimum(extreme(Reducer::Min), 0);
  const Value range = maximum(extreme(Reducer::Max), 0) - least;
  const Value scale = where(equal(range, 0), 1, range / UINT8_MAX);  // For all zeros, as ONNX Runtime has it.
  const Value zero_point = cast(unary(Op::Round, -least / scale), DType::UInt8);
  return {quantize(x, scale, zero_point, DType::UInt8), scale, zero_point};
}

/// A scale or a zero point in a shape that broadcasts to `x`. A vector runs along `axis`.
Value parameter_of(Value x, Value parameter, i64 axis) {
  if (product(parameter.shape()) == 1) return reshape(parameter, {});
  if (parameter.rank() == 1) parameter = align_at(parameter, normalize_axis(axis, x.rank()), x.rank());
  if (!x.sizes().is_equal(broadcast_shapes(x.sizes(), x.shape(), parameter.shape()), x.shape())) {
    fail("a scale or zero point of shape {} does not go with {}", x.sizes().describe(parameter.shape()),
         x.sizes().describe(x.shape()));
  }
  return parameter;
}

Value less_zero_point(const Call& call, std::size_t position, std::size_t of_zero_point, i64 axis, DType dtype) {
  const Value x = byte_input(call, position);
  const std::optional<Value> zero_point = zero_point_of(call, x, of_zero_point);
  return zero_point ? cast(x, dtype) - cast(parameter_of(x, *zero_point, axis), dtype) : cast(x, dtype);
}

/// Of the inputs from `position` on: a tensor, its scale and its zero point.
Value dequantized(const Call& call, std::size_t position, i64 axis) {
  const Value x = less_zero_point(call, position, position + 2, axis, DType::Float32);
  return x * cast(parameter_of(x, call.input(position + 1), axis), DType::Float32);
}

Value requantized(const Call& call, Value y) {
  return quantize(y, call.scalar_input(6), call.scalar_input(7), byte_input(call, 7).dtype());
}

Value import_matmul_integer(Call& call) {
  return matmul(less_zero_point(call, 0, 2, -2, DType::Int32), less_zero_point(call, 1, 3, -1, DType::Int32));
}

/// An int32 product times the scales of its operands, and plus an optional input.
Value scaled_product(const Call& call, Value product, Value scale, std::size_t of_bias) {
  const Value y = cast(cast(product, DType::Float32) * widen(scale), scale.dtype());
  return call.optional_input(of_bias) ? y + call.input(of_bias) : y;
}

Value import_matmul_to_float(Call& call) {
  const Value product =
      matmul(less_zero_point(call, 0, 4, -1, DType::Int32), less_zero_point(call, 1, 5, -1, DType::Int32));
  return scaled_product(call, product, call.input(2) * call.input(3), 6);
}

Value import_dynamic_matmul(Call& call) {
  const Values left = import_dynamic_quantize(call);
  const Value product =
      matmul(cast(left[0], DType::Int32) - cast(left[2], DType::Int32), less_zero_point(call, 1, 3, -1, DType::Int32));
  return scaled_product(call, product, left[1] * call.input(2), 4);
}

Value import_conv_integer(Call& call) {
  return convolve(call, less_zero_point(call, 0, 2, 0, DType::Int32), less_zero_point(call, 1, 3, 0, DType::Int32));
}

Value import_qlinear_matmul(Call& call) {
  return requantized(call, matmul(dequantized(call, 0, -2), dequantized(call, 3, -1)));
}

Value import_qlinear_conv(Call& call) {
  Value y = convolve(call, dequantized(call, 0, 0), dequantized(call, 3, 0));
  if (const auto bias = call.optional_input(8)) {
    const Value scale = cast(call.scalar_input(1) * call.input(4), DType::Float32);
    y = y + parameter_of(y, cast(*bias, DType::Float32) * scale, 1);
  }
  return requantized(call, y);
}

/// Older files give these inputs flattened.
Value matrix_input(const Call& call, std::size_t position, std::string_view what, i64 rows, i64 columns) {
  const Value value = call.input(position);
  if (!value.sizes().is_equal(product(value.shape()), Expr(rows) * columns)) {
    fail("expected {} × {} {}, got the shape {}", rows, columns, what, value.sizes().describe(value.shape()));
  }
  return reshape(value, {rows, columns});
}

Value import_matmul_nbits(Call& call) {
  const i64 depth = call.integer("K");
  const i64 columns = call.integer("N");
  const i64 bits = call.integer("bits", 4);
  const i64 block_size = call.integer("block_size");
  call.require_default("weight_prepacked", 0);
  call.disregard("accuracy_level");  // It only permits less accuracy.
  if (bits != 2 && bits != 4 && bits != 8) fail("weights of {} bits are not supported", bits);
  if (std::min(depth, columns) < 1 || std::max(depth, columns) > kMaxSize)
    fail("K and N cannot be {} and {}", depth, columns);
  if (block_size < 16 || block_size > kMaxSize || !std::has_single_bit(static_cast<std::uint64_t>(block_size))) {
    fail("the block size must be a power of two from 16, got {}", block_size);
  }
  const i64 blocks = ceil_divide(depth, block_size);
  const auto unpacked = [&](std::size_t position, std::string_view what, i64 stored, i64 used) {
    const Value bytes = matrix_input(call, position, what, columns, ceil_divide(stored * bits, 8));
    if (bytes.dtype() != DType::UInt8) fail("the {} must be uint8, got {}", what, name_of(bytes.dtype()));
    return narrow(bits == 8 ? bytes : unpack(bytes, bits == 4 ? DType::UInt4 : DType::UInt2), 1, 0, used);
  };

  Value scales = matrix_input(call, 2, "scales", columns, blocks);
  Value zero_points = scalar(call.graph(), DType::UInt8, i64{1} << (bits - 1));
  if (const auto given = call.optional_input(3)) {
    zero_points = is_float(given->dtype()) ? matrix_input(call, 3, "zero points", columns, blocks)
                                           : unpacked(3, "bytes of zero points", blocks, blocks);
  }
  const std::optional<Value> groups = call.optional_input(4);
  if (groups) {
    const Value of_each = narrow(*groups, 0, 0, depth);
    scales = take(scales, of_each, 1);
    if (zero_points.rank() > 0) zero_points = take(zero_points, of_each, 1);
  }
  const Value weights = dequantize(unpacked(1, "bytes of weights", blocks * block_size, depth), scales, zero_points,
                                   {1, groups ? 1 : block_size});
  const Value y = matmul(call.input(0), transpose(weights, {1, 0}));
  return call.optional_input(5) ? y + reshape(matrix_input(call, 5, "biases", 1, columns), {columns}) : y;
}

Value import_dequantize_packed(Call& call) {
  const std::vector<i64> shape = call.integers("shape");
  const Value y = dequantize_gguf(call.input(0), call.text("format"), {shape.begin(), shape.end()});
  return cast(y, call.dtype("output_dtype", y.dtype()));
}

/// Groups of codes are the digits of numbers, which follow each other in a stream of bits.
struct Digits {
  i64 radix;
  /// The value of each digit's place.
  std::vector<i64> places;
  int bits;

  [[nodiscard]] Value place_values(Graph& graph) const {
    return from_sizes(graph, {places.begin(), places.end()}, {std::ssize(places)});
  }
};

Digits digits_of(Call& call) {
  const bool has_bits = call.has("bits");
  const i64 radix = has_bits ? i64{1} << std::clamp<i64>(call.integer("bits"), 0, 9) : call.integer("radix");
  const i64 count = has_bits ? 1 : call.integer("group_size");
  if (radix < 2 || radix > UINT8_MAX + 1 || count < 1)
    fail("a code must have 1 to 8 bits, and a group at least one code");
  std::vector<i64> places{1};
  while (std::ssize(places) < count) places.push_back(checked_multiply(places.back(), radix));
  const auto largest = static_cast<std::uint64_t>(checked_multiply(places.back(), radix) - 1);
  return {radix, places, static_cast<int>(std::bit_width(largest))};
}

void require_words(DType dtype) {
  if (dtype != DType::UInt8 && dtype != DType::UInt32)
    fail("codes are packed in uint8 or uint32, not in {}", name_of(dtype));
}

Value import_pack(Call& call) {
  const Digits digits = digits_of(call);
  const DType dtype = call.dtype("output_type", DType::UInt8);
  require_words(dtype);
  const i64 axis = call.integer("axis", -1);
  Value codes = cast(move_axis(call.input(0), axis, -1), DType::Int64);
  const i64 group = std::ssize(digits.places);
  const Expr groups = ceil_div(codes.size(-1), group);
  codes = pad(codes, {{0, (groups * group) - codes.size(-1)}}, scalar_like(codes, 0));
  Shape shape = codes.shape();
  shape.back() = groups;
  shape.emplace_back(group);
  const Value numbers = squeeze(sum(reshape(codes, shape) * digits.place_values(call.graph()), {-1}), {-1});
  return move_axis(
      regroup_bits(numbers, digits.bits, bits_of(dtype), ceil_div(groups * digits.bits, bits_of(dtype)), dtype), -1,
      axis);
}

Value import_unpack(Call& call) {
  const Digits digits = digits_of(call);
  const i64 axis = call.integer("axis", -1);
  const Value words = move_axis(call.input(0), axis, -1);
  require_words(words.dtype());
  const Expr count = call.size_input(1);
  const Expr groups = ceil_div(count, std::ssize(digits.places));
  if (!words.sizes().is_at_most(0, count) ||
      !words.sizes().is_equal(words.size(-1), ceil_div(groups * digits.bits, bits_of(words.dtype())))) {
    fail("{} words do not hold exactly {} codes", words.sizes().describe(words.size(-1)),
         words.sizes().describe(count));
  }
  const bool are_codes = digits.places.size() == 1;
  Value codes =
      regroup_bits(words, bits_of(words.dtype()), digits.bits, groups, are_codes ? DType::UInt8 : DType::Int64);
  if (!are_codes) {
    Shape shape = codes.shape();
    shape.back() = groups * std::ssize(digits.places);
    codes = expand_dims(codes, {-1}) / digits.place_values(call.graph());
    codes = narrow(reshape(binary(Op::Rem, codes, static_cast<double>(digits.radix)), shape), -1, 0, count);
  }
  return move_axis(cast(codes, DType::UInt8), -1, axis);
}

}  // namespace

const Operators kQuantizedOperators{
    {"ConvInteger", 10, 2, 4, import_conv_integer},
    {"DequantizeLinear", 10, 2, 3, import_dequantize},
    {"DequantizeLinear", 1, 2, 3, import_dequantize, kMicrosoft},
    {"DequantizePacked", 29, 1, 1, import_dequantize_packed},
    {"DynamicQuantizeLinear", 11, 1, 1, import_dynamic_quantize},
    {"DynamicQuantizeMatMul", 1, 3, 5, import_dynamic_matmul, kMicrosoft},
    {"MatMulInteger", 10, 2, 4, import_matmul_integer},
    {"MatMulIntegerToFloat", 1, 4, 7, import_matmul_to_float, kMicrosoft},
    {"MatMulNBits", 1, 3, 6, import_matmul_nbits, kMicrosoft},
    {"Pack", 29, 1, 1, import_pack},
    {"QLinearConv", 10, 8, 9, import_qlinear_conv},
    {"QLinearMatMul", 10, 8, 8, import_qlinear_matmul},
    {"QuantizeLinear", 10, 2, 3, import_quantize},
    {"QuantizeLinear", 1, 2, 3, import_quantize, kMicrosoft},
    {"Unpack", 29, 2, 2, import_unpack},
};

}  // namespace fusile::onnx
