// Resampling by interpolation, one axis after another.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <vector>

#include "ops/value.h"

namespace fusile::ops {

enum class Interpolation : std::uint8_t { Nearest, Linear, Cubic };

/// Where position `i` of the result lies in the operand.
enum class Coordinates : std::uint8_t {
  HalfPixel,            ///< (i + ½) / scale − ½
  HalfPixelSymmetric,   ///< The same, centred where rounding the size has cut something off.
  PyTorchHalfPixel,     ///< The same, but 0 for a result of one element.
  TensorFlowHalfPixel,  ///< (i + ½) / scale
  AlignCorners,         ///< The first and the last elements coincide.
  Asymmetric,           ///< i / scale
  Cropped,              ///< The first and the last elements lie at the ends of the axis's `crop`.
};

enum class Nearest : std::uint8_t { HalfDown, HalfUp, Floor, Ceil };

struct ResizeMethod {
  Interpolation interpolation = Interpolation::Nearest;
  Coordinates coordinates = Coordinates::HalfPixel;
  Nearest nearest = Nearest::HalfDown;
  double cubic_coefficient = -0.75;
  /// Samples outside the operand get no weight, where they would otherwise repeat its edge.
  bool exclude_outside = false;
  /// Widens the filter by the factor by which an axis shrinks.
  bool antialias = false;
  /// What a crop gives outside the operand.
  double extrapolation = 0;
};

struct ResizedAxis {
  i64 axis = 0;
  Expr size;
  std::optional<double> scale;  ///< By default, the ratio of the sizes.
  /// Two scalars, from 0 for the first element to 1 for the last.
  std::optional<std::array<Value, 2>> crop;
};

/// Interpolated integers are rounded.
Value resize(Value x, const std::vector<ResizedAxis>& axes, const ResizeMethod& method);

}  // namespace fusile::ops
