#include "ops/resize.h"

#include "ops/elementwise.h"
#include "ops/indexing.h"

namespace fusile::ops {
namespace {

/// The factor, if resizing does no more than repeat each element.
std::optional<Expr> repetitions(const Expr& size, const ResizedAxis& axis, const ResizeMethod& method) {
  auto factor = axis.size == size ? Expr(1) : exact_div(axis.size, size);
  if (!factor || !factor->is_constant()) return std::nullopt;
  if (axis.scale && *axis.scale != static_cast<double>(factor->constant_part())) return std::nullopt;
  if (*factor == 1) return factor;
  const bool floors = method.coordinates == Coordinates::Asymmetric && method.nearest == Nearest::Floor;
  const bool rounds = method.coordinates == Coordinates::HalfPixel &&
                      (method.nearest == Nearest::HalfDown || method.nearest == Nearest::HalfUp);
  return method.interpolation == Interpolation::Nearest && (floors || rounds) ? factor : std::nullopt;
}

/// In the order of operations that ONNX Runtime has, because rounding decides which element is the nearest.
Value source_positions(Graph& graph, const Expr& size, const ResizedAxis& axis, Coordinates coordinates, DType dtype) {
  const Value position = cast(iota(graph, {axis.size}), dtype);
  const Value before = from_size(graph, size, dtype);
  const Value after = from_size(graph, axis.size, dtype);
  const Value scale = axis.scale ? scalar_like(before, *axis.scale) : after / before;
  const auto half_pixel = [&] { return ((position + 0.5) / scale) - 0.5; };
  switch (coordinates) {
    case Coordinates::HalfPixel: return half_pixel();
    case Coordinates::HalfPixelSymmetric: return half_pixel() + (before * 0.5 * (1 - (after / (scale * before))));
    case Coordinates::PyTorchHalfPixel: return where(greater(after, 1), half_pixel(), 0);
    case Coordinates::TensorFlowHalfPixel: return (position + 0.5) / scale;
    case Coordinates::AlignCorners: return position * (before - 1) / maximum(after - 1, 1);
    case Coordinates::Asymmetric: return position / scale;
  }
  FUSILE_UNREACHABLE();
}

Value round_position(Value position, Nearest nearest) {
  switch (nearest) {
    case Nearest::HalfDown: return ceil(position - 0.5);
    case Nearest::HalfUp: return floor(position + 0.5);
    case Nearest::Floor: return floor(position);
    case Nearest::Ceil: return ceil(position);
  }
  FUSILE_UNREACHABLE();
}

/// The weight of the sample `offset` places after the one at or before the position, which is `fraction` past that.
Value tap_weight(Value fraction, int offset, const ResizeMethod& method) {
  const Value distance = offset > 0 ? offset - fraction : fraction - offset;
  if (method.interpolation == Interpolation::Linear) return 1 - distance;
  // Keys' cubic convolution kernel.
  const double a = method.cubic_coefficient;
  if (offset == 0 || offset == 1) return (((distance * (a + 2)) - (a + 3)) * distance * distance) + 1;
  return (((((distance - 5) * distance) + 8) * distance) - 4) * a;
}

Value resize_axis(Value x, const ResizedAxis& axis, const ResizeMethod& method) {
  Graph& graph = *x.graph;
  const Expr size = x.size(axis.axis);
  if (const auto factor = repetitions(size, axis, method)) return repeat(x, axis.axis, *factor);
  const bool nearest = method.interpolation == Interpolation::Nearest;
  // Worth a guard, because each interpolated axis multiplies the samples that one element of the result takes.
  if (!nearest && !axis.scale && x.sizes().is_equal(size, axis.size)) return x;
  const Value position = source_positions(graph, size, axis, method.coordinates, nearest ? DType::Float32 : x.dtype());
  const auto clamped = [&](Value index) { return clip(index, 0, from_size(graph, size - 1)); };
  if (nearest) return take(x, clamped(cast(round_position(position, method.nearest), DType::Int64)), axis.axis);

  const Value whole = floor(position);
  const Value fraction = position - whole;
  const int radius = method.interpolation == Interpolation::Linear ? 1 : 2;
  std::optional<Value> total;
  std::optional<Value> total_weight;
  for (int offset = 1 - radius; offset <= radius; ++offset) {
    const Value wanted = cast(whole, DType::Int64) + offset;
    const Value index = clamped(wanted);
    Value weight = tap_weight(fraction, offset, method);
    if (method.exclude_outside) weight = where(equal(index, wanted), weight, 0);
    weight = align_at(weight, normalize_axis(axis.axis, x.rank()), x.rank());
    const Value term = take(x, index, axis.axis) * weight;
    total = total ? *total + term : term;
    total_weight = total_weight ? *total_weight + weight : weight;
  }
  return method.exclude_outside ? *total / *total_weight : *total;
}

}  // namespace

Value resize(Value x, const std::vector<ResizedAxis>& axes, const ResizeMethod& method) {
  const DType dtype = x.dtype();
  if (method.interpolation != Interpolation::Nearest) {
    if (!is_float(dtype)) fail("interpolating {} is not supported; only nearest-neighbour resizing is", name_of(dtype));
    x = widen(x);
  }
  for (const ResizedAxis& axis : axes) x = resize_axis(x, axis, method);
  return cast(x, dtype);
}

}  // namespace fusile::ops
