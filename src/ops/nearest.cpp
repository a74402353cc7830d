#include "ops/nearest.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "ops/elementwise.h"
#include "ops/indexing.h"

namespace fusile::ops {
namespace {

struct Fraction {
  Expr numerator;
  Expr denominator;
};

/// The first convergent of its continued fraction that has the same value in its type, float32 or float64.
Fraction simplest_fraction(double number) {
  constexpr auto kLargest = static_cast<double>(kMaxSize);
  const bool is_single = static_cast<float>(number) == number;
  // The latest two convergents.
  std::pair<double, double> numerators{0, 1};
  std::pair<double, double> denominators{1, 0};
  // Beyond these, the result is empty or too large.
  for (double rest = std::clamp(number, 1 / kLargest, kLargest);; rest = 1 / (rest - std::floor(rest))) {
    for (auto* terms : {&numerators, &denominators})
      *terms = {terms->second, terms->first + (std::floor(rest) * terms->second)};
    const double value = numerators.second / denominators.second;
    const bool is_same = (is_single ? static_cast<float>(value) : value) == number;
    if (is_same || rest == std::floor(rest) || denominators.second >= kLargest) break;
  }
  return {static_cast<i64>(numerators.second), static_cast<i64>(denominators.second)};
}

/// Element `i` of the result lies at `(i × step + start) / divisor`.
struct Progression {
  Expr step;
  Expr start;
  Expr divisor;
};

Progression progression_of(const Expr& size, const ResizedAxis& axis, Coordinates coordinates) {
  const auto [after, before] = axis.scale ? simplest_fraction(*axis.scale) : Fraction{axis.size, size};
  Progression half_pixel{2 * before, before - after, 2 * after};
  switch (coordinates) {
    case Coordinates::HalfPixel: return half_pixel;
    case Coordinates::HalfPixelSymmetric:
      return {half_pixel.step, half_pixel.start + (size * after) - (axis.size * before), half_pixel.divisor};
    case Coordinates::PyTorchHalfPixel:
      return {half_pixel.step, half_pixel.start * min(axis.size - 1, 1), half_pixel.divisor};
    case Coordinates::TensorFlowHalfPixel: return {2 * before, before, 2 * after};
    case Coordinates::AlignCorners: return {size - 1, 0, max(axis.size - 1, 1)};
    case Coordinates::Asymmetric: return {before, 0, after};
    case Coordinates::Cropped: break;
  }
  FUSILE_UNREACHABLE();
}

/// What makes a quotient that is rounded down the wanted one.
Expr rounding_addend(Nearest nearest, const Expr& divisor) {
  switch (nearest) {
    case Nearest::HalfDown: return floor_div(divisor - 1, 2);
    case Nearest::HalfUp: return floor_div(divisor, 2);
    case Nearest::Floor: return 0;
    case Nearest::Ceil: return divisor - 1;
  }
  FUSILE_UNREACHABLE();
}

}  // namespace

Value nearest_positions(Graph& graph, const Expr& size, const ResizedAxis& axis, const ResizeMethod& method) {
  const auto [step, start, divisor] = progression_of(size, axis, method.coordinates);
  const Value steps = iota(graph, {axis.size}) * from_size(graph, step);
  // A negative quotient is truncated, which clamping hides.
  return (steps + from_size(graph, start + rounding_addend(method.nearest, divisor))) / from_size(graph, divisor);
}

Value resize_as_pytorch(Value x, i64 axis, const Expr& size) {
  Graph& graph = *x.graph;
  const Expr before = x.size(axis);
  // A reciprocal that is rounded down may leave a multiple of the factor just short of its element.
  const std::optional<i64> factor = exact_div(size, before).value_or(0).as_constant();
  if (factor > 0 && 1 / static_cast<float>(*factor) >= 1 / static_cast<double>(*factor))
    return repeat(x, axis, *factor);
  const Value scale = from_size(graph, before, DType::Float32) / from_size(graph, size, DType::Float32);
  const Value position = cast(cast(iota(graph, {size}), DType::Float32) * scale, DType::Int64);
  return take(x, minimum(position, from_size(graph, before - 1)), axis);
}

}  // namespace fusile::ops
