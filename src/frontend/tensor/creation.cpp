// Tensors that are made from numbers.
#include <algorithm>

#include "frontend/tensor/arguments.h"
#include "frontend/tensor/promotion.h"
#include "ops/ops.h"
#include "ops/random.h"

namespace fusile {
namespace {

using lazy::RuleCall;

Tensor filled(const Extents& shape, const Tensor& fill, std::optional<DType> dtype, std::optional<Device> device) {
  return lazy::create(
      {.name = "full", .sizes = lazy::as_extents(shape, "full")}, {lazy::as_fill(fill, dtype.value_or(fill.dtype()))},
      [](const RuleCall& in) { return broadcast_to(in[0], in.shape()); }, device);
}

/// `first + draw * factor`.
Tensor drawn(std::string_view name, const Tensor& key, const Extents& shape, double first, double factor, DType dtype,
             const Placing& device, lazy::Rule rule) {
  if (!is_float(dtype)) fail("{}: random numbers cannot be of the type {}", name, name_of(dtype));
  return lazy::create({.name = name, .sizes = lazy::as_extents(shape, name)},
                      {lazy::as_key(key, name), lazy::convert(first, dtype), lazy::convert(factor, dtype)}, rule,
                      lazy::device_named(device));
}

}  // namespace

Tensor full(const Extents& shape, const Tensor& fill, std::optional<DType> dtype, const Placing& device) {
  return filled(shape, fill, dtype, lazy::device_named(device));
}

Tensor full_like(const Tensor& like, const Tensor& fill, std::optional<DType> dtype) {
  return filled(like.shape(), fill, dtype.value_or(like.dtype()), like.impl()->device);
}

Tensor arange(i64 start, i64 stop, i64 step, DType dtype, const Placing& device) {
  if (step == 0) fail("arange: the step cannot be 0");
  const auto rule = [](const RuleCall& in) {
    return cast((ops::iota(in.graph, in.shape()) * in[1]) + in[0], in.dtype(0));
  };
  // A step of one keeps a mask visible to the planner.
  return lazy::create(
      {.name = "arange", .fixed = {lazy::as_fixed(dtype)}, .sizes = {lazy::count_steps(start, stop, step)}},
      {lazy::convert(start, DType::Int64), (step == 1 ? lazy::as_constant : lazy::convert)(step, DType::Int64)}, rule,
      lazy::device_named(device));
}

Tensor linspace(double start, double stop, i64 count, bool endpoint, DType dtype, const Placing& device) {
  const auto rule = [](const RuleCall& in) {
    const ops::Value steps = cast(ops::iota(in.graph, in.shape()), DType::Float64);
    const ops::Value points = where(equal(steps, in[3]), in[2], (steps * in[1]) + in[0]);
    return cast(is_integer(in.dtype(0)) ? floor(points) : points, in.dtype(0));
  };
  const auto intervals = static_cast<double>(std::max<i64>(endpoint ? count - 1 : count, 1));
  return lazy::create(
      {.name = "linspace", .fixed = {lazy::as_fixed(dtype)}, .sizes = lazy::as_extents({count}, "linspace")},
      lazy::convert_all({start, (stop - start) / intervals, stop, intervals}, DType::Float64), rule,
      lazy::device_named(device));
}

Tensor eye(i64 rows, i64 columns, i64 diagonal, DType dtype, const Placing& device) {
  const auto rule = [](const RuleCall& in) {
    const ops::Value numbers = ops::diagonal_numbers(in.graph, in.sizes[0], in.sizes[1]);
    return cast(equal(numbers, in[0]), in.dtype(0));
  };
  return lazy::create(
      {.name = "eye", .fixed = {lazy::as_fixed(dtype)}, .sizes = lazy::as_extents({rows, columns}, "eye")},
      {lazy::convert(diagonal, DType::Int64)}, rule, lazy::device_named(device));
}

Tensor uniform(const Tensor& key, const Extents& shape, double low, double high, DType dtype, const Placing& device) {
  return drawn("uniform", key, shape, low, high - low, dtype, device, [](const RuleCall& in) {
    return in[1] + (ops::uniform(ops::key_from(in[0]), in.shape(), in[1].dtype()) * in[2]);
  });
}

Tensor normal(const Tensor& key, const Extents& shape, double mean, double deviation, DType dtype,
              const Placing& device) {
  return drawn("normal", key, shape, mean, deviation, dtype, device, [](const RuleCall& in) {
    return in[1] + (ops::normal(ops::key_from(in[0]), in.shape(), in[1].dtype()) * in[2]);
  });
}

}  // namespace fusile
