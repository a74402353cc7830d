#include "ops/gguf.h"

#include <algorithm>
#include <array>

#include "ops/ops.h"
#include "ops/packed.h"
#include "support/text.h"

namespace fusile::ops {
namespace {

constexpr i64 kBlockElements = 32;

/// The bytes of each block are a row. Each function reads the field at an offset.
Value bytes_at(Value blocks, i64 offset, i64 count) { return narrow(blocks, 1, offset, count); }
Value real(Value x) { return cast(x, DType::Float32); }

Value half_at(Value blocks, i64 offset) {
  const auto byte = [&](i64 at) { return cast(bytes_at(blocks, at, 1), DType::UInt16); };
  return real(bitcast(byte(offset) | binary(Op::ShiftLeft, byte(offset + 1), 8), DType::Float16));
}

/// The low halves of the bytes come first.
Value nibbles_at(Value blocks, i64 offset) {
  const Value bytes = bytes_at(blocks, offset, kBlockElements / 2);
  return concat({binary(Op::And, bytes, 15), binary(Op::ShiftRight, bytes, 4)}, 1);
}

/// The fifth bits of all elements, and then the others.
Value five_bits_at(Value blocks, i64 offset) {
  const Value fifth = regroup_bits(bytes_at(blocks, offset, 4), 8, 1, kBlockElements, DType::UInt8);
  return real(nibbles_at(blocks, offset + 4) + (fifth * 16));
}

Value signed_at(Value blocks, i64 offset) {
  return real(bitcast(bytes_at(blocks, offset, kBlockElements), DType::Int8));
}

Value uneven_levels(Value blocks) {
  static constexpr auto kLevels =
      std::to_array<float>({-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113});
  const Value levels = constant(*blocks.graph, Array::borrow(kLevels.data(), DType::Float32, {std::ssize(kLevels)}));
  return half_at(blocks, 0) * take(levels, cast(nibbles_at(blocks, 2), DType::Int32), 0);
}

/// Unlike in float8_e8m0fnu, the last exponent is an ordinary one here, so both factors are moved by one place.
Value microscaled(Value blocks) {
  const Value exponent = bytes_at(blocks, 0, 1);
  const Value scale = where(equal(exponent, 0), 0x1p-128, decode(exponent - 1, DType::Float8E8M0));
  return scale * (decode(nibbles_at(blocks, 1), DType::Float4E2M1) * 2);
}

struct Format {
  std::string_view name;
  i64 block_bytes;
  Value (*elements)(Value blocks);
};

constexpr auto kFormats = std::to_array<Format>({
    {"gguf:q4_0", 18, [](Value b) { return half_at(b, 0) * (real(nibbles_at(b, 2)) - 8); }},
    {"gguf:q4_1", 20, [](Value b) { return (half_at(b, 0) * real(nibbles_at(b, 4))) + half_at(b, 2); }},
    {"gguf:q5_0", 22, [](Value b) { return half_at(b, 0) * (five_bits_at(b, 2) - 16); }},
    {"gguf:q5_1", 24, [](Value b) { return (half_at(b, 0) * five_bits_at(b, 4)) + half_at(b, 2); }},
    {"gguf:q8_0", 34, [](Value b) { return half_at(b, 0) * signed_at(b, 2); }},
    {"gguf:q8_1", 36, [](Value b) { return half_at(b, 0) * signed_at(b, 4); }},
    {"gguf:iq4_nl", 18, uneven_levels},
    {"gguf:mxfp4", 17, microscaled},
});

}  // namespace

Value dequantize_gguf(Value bytes, std::string_view format, const Shape& shape) {
  const auto* found = std::ranges::find(kFormats, format, &Format::name);
  if (found == kFormats.end()) {
    fail("the format \"{}\" is not supported; it may be {}", format,
         join(kFormats, ", ", [](const Format& known) { return known.name; }));
  }
  SizeEnv& sizes = bytes.sizes();
  if (shape.empty() || !sizes.is_equal(mod(shape.back(), kBlockElements), 0)) {
    fail("the rows of {} do not divide into blocks of {}", sizes.describe(shape), kBlockElements);
  }
  const Expr blocks = floor_div(product(shape), kBlockElements);
  if (bytes.dtype() != DType::UInt8 || !sizes.is_equal(bytes.shape(), Shape{blocks * found->block_bytes})) {
    fail("expected uint8[{}], got {}{}", sizes.describe(blocks * found->block_bytes), name_of(bytes.dtype()),
         sizes.describe(bytes.shape()));
  }
  return reshape(found->elements(reshape(bytes, {blocks, found->block_bytes})), shape);
}

}  // namespace fusile::ops
