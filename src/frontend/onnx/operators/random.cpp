// Operators that draw random numbers.
#include <bit>

#include "frontend/onnx/expansion.h"
#include "frontend/onnx/operators.h"
#include "ops/ops.h"
#include "ops/random.h"

namespace fusile::onnx {
namespace {

using namespace ops;

/// `kDraw` finds the key as its first extra value.
template <Value (*kDraw)(Call&)>
Variables drawing(Expansion& node) {
  Call& attributes = node.call();
  const auto seed = attributes.has("seed") ? std::optional(std::bit_cast<i64>(attributes.real("seed"))) : std::nullopt;
  const auto draw = [](Call& call) {
    call.disregard("seed");
    return Values{kDraw(call)};
  };
  return node.add_node(draw, {node.random_key(seed)});
}

/// From the input, if the operator has one, or else from the attributes.
Type drawn_type(Call& call) {
  const std::optional<Value> like = call.optional_input(0);
  const DType dtype = call.dtype("dtype", like ? like->dtype() : DType::Float32);
  if (like) return {dtype, like->shape()};
  const std::vector<i64> shape = call.integers("shape");
  return {dtype, {shape.begin(), shape.end()}};
}

Value draw_uniform(Call& call) {
  const auto [dtype, shape] = drawn_type(call);
  const double low = call.real("low", 0);
  return cast((widen(uniform(call.extra(0), shape, dtype)) * (call.real("high", 1) - low)) + low, dtype);
}

Value draw_normal(Call& call) {
  const auto [dtype, shape] = drawn_type(call);
  return cast((normal(call.extra(0), shape, arithmetic_type(dtype)) * call.real("scale", 1)) + call.real("mean", 0),
              dtype);
}

Value draw_bernoulli(Call& call) {
  const Value chance = widen(call.input(0));
  return cast(less(uniform(call.extra(0), chance.shape(), chance.dtype()), chance), drawn_type(call).dtype);
}

Value draw_multinomial(Call& call) {
  return cast(categorical(call.extra(0), call.input(0), call.integer("sample_size", 1)),
              call.dtype("dtype", DType::Int32));
}

Values import_dropout(Call& call) {
  call.disregard("ratio");
  call.disregard("seed");
  const Value x = call.input(0);
  if (!call.optional_input(2) || x.sizes().is_equal(call.size_input(2), 0)) {
    return {x, broadcast_to(from_size(call.graph(), 1, call.opset() < 10 ? x.dtype() : DType::Bool), x.shape())};
  }
  const Value wide = widen(x);
  const Value ratio = call.optional_input(1) ? cast(call.scalar_input(1), wide.dtype()) : scalar_like(wide, 0.5);
  const Value mask = less_equal(ratio, uniform(call.extra(0), x.shape(), wide.dtype()));
  return {cast(wide * cast(mask, wide.dtype()) * (1 / (1 - ratio)), x.dtype()), mask};
}

Variables expand_dropout(Expansion& node) {
  if (node.optional_input(2) == flow::kAbsent) return node.add_node(import_dropout);
  const auto seed = node.call().has("seed") ? std::optional(node.call().integer("seed")) : std::nullopt;
  return node.add_node(import_dropout, {node.random_key(seed)});
}

}  // namespace

const Operators kRandomOperators{
    {"Bernoulli", 15, 1, 1, drawing<draw_bernoulli>},      {"Dropout", 7, 1, 3, expand_dropout},
    {"Multinomial", 7, 1, 1, drawing<draw_multinomial>},   {"RandomNormal", 1, 0, 0, drawing<draw_normal>},
    {"RandomNormalLike", 1, 1, 1, drawing<draw_normal>},   {"RandomUniform", 1, 0, 0, drawing<draw_uniform>},
    {"RandomUniformLike", 1, 1, 1, drawing<draw_uniform>},
};

}  // namespace fusile::onnx
