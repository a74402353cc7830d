#pragma once

#include <cstdint>

#include "ops/value.h"

namespace fusile::ops {

/// What a position outside the operand reads.
enum class Outside : std::uint8_t { Zero, Edge, Reflect };

struct Sampling {
  bool linear = true;  ///< Or else the nearest element.
  Outside outside = Outside::Zero;
  /// Whether -1 and 1 are the centres of the first and last elements, and not their outer edges.
  bool align_corners = false;
};

/// Reads `x`, which is [N, C, spatial…], at the positions in `grid`, which is [N, result…, coordinate]. Coordinates
/// run from -1 to 1, and the first is that of the last axis.
Value grid_sample(Value x, Value grid, const Sampling& sampling);

}  // namespace fusile::ops
