// Reading an image between its pixels.
#pragma once

#include <optional>
#include <vector>

#include "ops/resize.h"

namespace fusile::ops {

/// A pixel's part in a sample, along one axis.
struct Tap {
  /// int64, and inside the axis.
  Value index;
  std::optional<Value> weight;
  /// Where it is false, the tap reads zero.
  std::optional<Value> is_inside;
};

/// The weight of a pixel at this distance, which is not negative, for a linear or a cubic filter.
Value filter_weight(Value distance, Interpolation interpolation, double cubic_coefficient);

/// The pixels around each position. Those outside [0, size) read zero.
std::vector<Tap> taps_around(Value position, const Expr& size, Interpolation interpolation,
                             double cubic_coefficient = ResizeMethod().cubic_coefficient);

/// `x` is [N, C, spatial…]. For each way to choose one tap on every spatial axis, the pixel of image number `image`
/// times the weights. All these broadcast to one shape, to which the channels are added as a last axis.
std::vector<Value> weighted_pixels(Value x, Value image, const std::vector<std::vector<Tap>>& taps);
/// Their sum.
Value sample(Value x, Value image, const std::vector<std::vector<Tap>>& taps);

}  // namespace fusile::ops
