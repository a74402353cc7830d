#include "ops/resize.h"

#include "ops/elementwise.h"
#include "ops/indexing.h"
#include "ops/nearest.h"
#include "ops/reductions.h"
#include "ops/sampling.h"

namespace fusile::ops {
namespace {

/// The factor, if resizing does no more than repeat each element.
std::optional<Expr> repetitions(const Expr& size, const ResizedAxis& axis, const ResizeMethod& method) {
  auto factor = axis.size == size ? Expr(1) : exact_div(axis.size, size);
  if (!factor || !factor->is_constant() || axis.crop) return std::nullopt;
  if (axis.scale && *axis.scale != static_cast<double>(factor->constant_part())) return std::nullopt;
  if (*factor == 1) return factor;
  const bool floors = method.coordinates == Coordinates::Asymmetric && method.nearest == Nearest::Floor;
  const bool rounds = method.coordinates == Coordinates::HalfPixel &&
                      (method.nearest == Nearest::HalfDown || method.nearest == Nearest::HalfUp);
  return method.interpolation == Interpolation::Nearest && (floors || rounds) ? factor : std::nullopt;
}

/// In the order of operations that ONNX Runtime has, so that the weights round alike.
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
    case Coordinates::Cropped: {
      const Value start = cast(axis.crop.value().front(), dtype) * (before - 1);
      const Value width = (cast(axis.crop->back(), dtype) - cast(axis.crop->front(), dtype)) * (before - 1);
      return start + where(greater(after, 1), position * width / maximum(after - 1, 1), width * 0.5);
    }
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

Value clamped(Value index, const Expr& size) { return clip(index, 0, from_size(*index.graph, size - 1)); }
int radius_of(const ResizeMethod& method) { return method.interpolation == Interpolation::Linear ? 1 : 2; }

Value interpolate(Value x, int axis, Value position, const ResizeMethod& method) {
  std::vector<Value> terms;
  std::vector<Value> weights;
  for (const Tap& tap : taps_around(position, x.size(axis), method.interpolation, method.cubic_coefficient)) {
    const Value weight =
        method.exclude_outside ? where(tap.is_inside.value(), tap.weight.value(), 0) : tap.weight.value();
    weights.push_back(align_at(weight, axis, x.rank()));
    terms.push_back(take(x, tap.index, axis) * weights.back());
  }
  const Value total = combine(Op::Add, terms);
  return method.exclude_outside ? total / combine(Op::Add, weights) : total;
}

/// The number of taps depends on the sizes, so they have an axis of their own.
Value interpolate_widely(Value x, const ResizedAxis& resized, Value position, const ResizeMethod& method) {
  Graph& graph = *x.graph;
  const int axis = normalize_axis(resized.axis, x.rank());
  const Expr size = x.size(axis);
  const Expr reach = (floor_div(size, max(resized.size, 1)) + 1) * radius_of(method);
  const Value scale = resized.scale ? scalar_like(x, *resized.scale)
                                    : from_size(graph, resized.size, x.dtype()) / from_size(graph, size, x.dtype());
  position = expand_dims(position, {1});
  const Value wanted = cast(floor(position), DType::Int64) + arange(graph, 1 - reach, reach + 1);
  const Value index = clamped(wanted, size);
  Value weights = filter_weight(abs(cast(wanted, x.dtype()) - position) * minimum(scale, 1), method.interpolation,
                                method.cubic_coefficient);
  if (method.exclude_outside) weights = where(equal(index, wanted), weights, 0);
  weights = align_at(weights / sum(weights, {1}), axis, x.rank() + 1);
  return squeeze(sum(where(equal(weights, 0), 0, take(x, index, axis) * weights), {axis + 1}), {axis + 1});
}

Value resize_axis(Value x, const ResizedAxis& resized, const ResizeMethod& method) {
  const int axis = normalize_axis(resized.axis, x.rank());
  const Expr size = x.size(axis);
  if (const auto factor = repetitions(size, resized, method)) return repeat(x, axis, *factor);
  const bool nearest = method.interpolation == Interpolation::Nearest;
  // Worth a guard, because each interpolated axis multiplies the samples that one element of the result takes. And
  // TensorFlow's formula would shift an axis that keeps its size.
  const bool may_guard = !nearest || method.coordinates == Coordinates::TensorFlowHalfPixel;
  if (may_guard && !resized.scale && !resized.crop && x.sizes().is_equal(size, resized.size)) return x;
  if (nearest && !resized.crop) return take(x, clamped(nearest_positions(*x.graph, size, resized, method), size), axis);
  const Value position =
      source_positions(*x.graph, size, resized, method.coordinates, nearest ? DType::Float32 : x.dtype());
  Value result;
  if (nearest) {
    result = take(x, clamped(cast(round_position(position, method.nearest), DType::Int64), size), axis);
  } else {
    result =
        method.antialias ? interpolate_widely(x, resized, position, method) : interpolate(x, axis, position, method);
  }
  if (!resized.crop) return result;
  const Value is_outside = less(position, 0) | greater(position, from_size(*x.graph, size - 1, position.dtype()));
  return where(align_at(is_outside, axis, x.rank()), method.extrapolation, result);
}

}  // namespace

Value resize(Value x, const std::vector<ResizedAxis>& axes, const ResizeMethod& method) {
  const DType dtype = x.dtype();
  const bool rounds = method.interpolation != Interpolation::Nearest && !is_float(dtype);
  if (rounds) x = cast(x, bits_of(dtype) > 16 ? DType::Float64 : DType::Float32);
  if (method.interpolation != Interpolation::Nearest) x = widen(x);
  for (const ResizedAxis& axis : axes) x = resize_axis(x, axis, method);
  return cast(rounds ? unary(Op::Round, x) : x, dtype);
}

}  // namespace fusile::ops
