// The quantized numbers of the public graph builder.
#include "frontend/builder/graph_builder.h"
#include "ops/quantization.h"

namespace fusile {

Value quantize(const Value& x, const Value& scale, const Value& zero_point, i64 axis, i64 block_size) {
  return BuilderCall::run("quantize", x, [&](const BuilderCall& in) {
    return ops::quantize(in(x), in(scale), in(zero_point), zero_point.dtype(), {axis, block_size});
  });
}

Value dequantize(const Value& x, const Value& scale, const std::optional<Value>& zero_point, i64 axis, i64 block_size) {
  return BuilderCall::run("dequantize", x, [&](const BuilderCall& in) {
    const auto zero = zero_point ? std::optional(in(*zero_point)) : std::nullopt;
    return ops::dequantize(in(x), in(scale), zero, {axis, block_size});
  });
}

Value unpack(const Value& bytes, DType stored) {
  return BuilderCall::run("unpack", bytes, [&](const BuilderCall& in) { return ops::unpack(in(bytes), stored); });
}

}  // namespace fusile
