// Operators whose results come from attributes and sizes.
#include <algorithm>

#include "frontend/onnx/operators.h"
#include "ops/ops.h"

namespace fusile::onnx {
namespace {

using namespace ops;

template <typename T>
Value constant_list(Call& call, DType dtype, const std::vector<T>& values) {
  const Array array(dtype, {std::ssize(values)});
  std::ranges::copy(values, static_cast<T*>(array.data()));
  return constant(call.graph(), array);
}

Value import_constant(Call& call) {
  if (call.has("value_int")) return scalar(call.graph(), DType::Int64, call.integer("value_int"));
  if (call.has("value_float")) return scalar(call.graph(), DType::Float32, call.real("value_float"));
  if (call.has("value_ints")) return constant_list(call, DType::Int64, call.integers("value_ints"));
  if (call.has("value_floats")) return constant_list(call, DType::Float32, call.reals("value_floats"));
  if (call.has("sparse_value")) return call.tensor("sparse_value");
  if (!call.has("value")) call.refuse_unread_attributes();
  return call.tensor("value");
}

Value import_constant_of_shape(Call& call) {
  Graph& graph = call.graph();
  const Value fill = call.has("value") ? call.tensor("value") : scalar(graph, DType::Float32, 0.0);
  return broadcast_to(reshape(fill, {}), as_sizes(call.input(0)));
}

Value import_shape(Call& call) {
  const Shape shape = call.input(0).shape();
  const i64 rank = std::ssize(shape);
  const auto position = [&](i64 bound) { return std::clamp<i64>(bound < 0 ? bound + rank : bound, 0, rank); };
  const i64 start = position(call.integer("start", 0));
  const i64 end = std::max(start, position(call.integer("end", rank)));
  return from_sizes(call.graph(), {shape.begin() + start, shape.begin() + end}, {end - start});
}

Value import_range(Call& call) {
  call.require_default("stash_type", 1);
  Graph& graph = call.graph();
  const DType dtype = call.input(0).dtype();
  if (!is_float(dtype)) {
    return cast(arange(graph, call.size_input(0), call.size_input(1), graph.sizes().pin(call.size_input(2))), dtype);
  }
  const Value start = widen(call.scalar_input(0));
  const Value step = widen(call.scalar_input(2));
  const Value steps = ceil(cast(widen(call.scalar_input(1)) - start, DType::Float64) / cast(step, DType::Float64));
  const Expr count = max(as_sizes(cast(steps, DType::Int64)).front(), 0);
  return cast(start + (cast(iota(graph, {count}), start.dtype()) * step), dtype);
}

Value import_eye_like(Call& call) {
  const Value x = call.input(0);
  if (x.rank() != 2) fail("expected a matrix, got the shape {}", x.sizes().describe(x.shape()));
  const Value is_diagonal =
      equal(diagonal_numbers(call.graph(), x.size(0), x.size(1)), from_size(call.graph(), call.integer("k", 0)));
  return cast(is_diagonal, call.dtype("dtype", x.dtype()));
}

}  // namespace

const Operators kGeneratorOperators{
    {"Constant", 1, 0, 0, import_constant},
    {"ConstantOfShape", 9, 1, 1, import_constant_of_shape},
    {"EyeLike", 9, 1, 1, import_eye_like},
    {"Range", 11, 3, 3, import_range},
    {"Shape", 1, 1, 1, import_shape},
    {"Size", 1, 1, 1, [](Call& call) { return from_size(call.graph(), product(call.input(0).shape())); }},
};

}  // namespace fusile::onnx
