#include "ops/sampling.h"

#include <utility>

#include "ops/elementwise.h"
#include "ops/selection.h"
#include "ops/views.h"

namespace fusile::ops {
namespace {

Value weighted_pixel(Value x, Value image, const std::vector<Tap>& taps) {
  Selection selection{.shape = image.shape(), .axes = {std::vector<int>(x.rank(), GatherAxes::kIndexed)}};
  selection.indices.push_back(expand_dims(image, {-1}));
  std::optional<Value> weight;
  std::optional<Value> is_inside;
  for (const Tap& tap : taps) {
    selection.shape = broadcast_shapes(x.sizes(), selection.shape, tap.index.shape());
    selection.indices.push_back(expand_dims(tap.index, {-1}));
    if (tap.weight) weight = weight ? *weight * *tap.weight : *tap.weight;
    if (tap.is_inside) is_inside = is_inside ? *is_inside & *tap.is_inside : *tap.is_inside;
  }
  selection.axes.result_axes[1] = static_cast<int>(selection.shape.size());
  selection.shape.push_back(x.size(1));
  Value pixel = emit_indexed(Op::Gather, {x}, selection);
  if (is_inside) pixel = where(expand_dims(*is_inside, {-1}), pixel, 0);
  return weight ? cast(pixel, weight->dtype()) * expand_dims(*weight, {-1}) : pixel;
}

}  // namespace

Value filter_weight(Value distance, Interpolation interpolation, double cubic_coefficient) {
  if (interpolation == Interpolation::Linear) return maximum(1 - distance, 0);
  // Keys' cubic convolution kernel.
  const double a = cubic_coefficient;
  const Value near = (((distance * (a + 2)) - (a + 3)) * distance * distance) + 1;
  const Value far = (((((distance - 5) * distance) + 8) * distance) - 4) * a;
  return where(less_equal(distance, 1), near, where(less_equal(2, distance), 0, far));
}

std::vector<Tap> taps_around(Value position, const Expr& size, Interpolation interpolation, double cubic_coefficient) {
  const bool is_nearest = interpolation == Interpolation::Nearest;
  const Value whole = unary(is_nearest ? Op::Round : Op::Floor, position);
  const int radius = interpolation == Interpolation::Cubic ? 2 : 1;
  std::vector<Tap> taps;
  for (int offset = 1 - radius; offset <= (is_nearest ? 0 : radius); ++offset) {
    const Value wanted = cast(whole + offset, DType::Int64);
    const Value index = clip(wanted, 0, from_size(*position.graph, size - 1));
    taps.push_back({.index = index, .is_inside = equal(index, wanted)});
    if (is_nearest) continue;
    // A linear filter has corners at whole distances, where its gradient would be neither side's.
    const Value fraction = position - whole;
    if (interpolation == Interpolation::Linear) {
      taps.back().weight = offset == 0 ? 1 - fraction : fraction;
    } else {
      taps.back().weight = filter_weight(abs(fraction - offset), interpolation, cubic_coefficient);
    }
  }
  return taps;
}

std::vector<Value> weighted_pixels(Value x, Value image, const std::vector<std::vector<Tap>>& taps) {
  FUSILE_ASSERT(std::ssize(taps) + 2 == x.rank());
  constexpr std::size_t kMostPixels = 256;
  std::vector<std::vector<Tap>> choices(1);
  for (const std::vector<Tap>& of_axis : taps) {
    if (choices.size() * of_axis.size() > kMostPixels) fail("interpolating over {} axes is not supported", taps.size());
    std::vector<std::vector<Tap>> longer;
    for (const std::vector<Tap>& choice : choices) {
      for (const Tap& tap : of_axis) longer.emplace_back(choice).push_back(tap);
    }
    choices = std::move(longer);
  }
  std::vector<Value> pixels;
  pixels.reserve(choices.size());
  for (const std::vector<Tap>& choice : choices) pixels.push_back(weighted_pixel(x, image, choice));
  return pixels;
}

Value sample(Value x, Value image, const std::vector<std::vector<Tap>>& taps) {
  return combine(Op::Add, weighted_pixels(x, image, taps));
}

}  // namespace fusile::ops
