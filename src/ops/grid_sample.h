#pragma once

#include <cstdint>

#include "ops/resize.h"

namespace fusile::ops {

/// What a position outside the operand reads.
enum class Outside : std::uint8_t { Zero, Edge, Reflect };

struct Sampling {
  Interpolation interpolation = Interpolation::Linear;
  Outside outside = Outside::Zero;
  /// Whether -1 and 1 are the centres of the first and last elements, and not their outer edges.
  bool align_corners = false;
};

/// Reads `x`, which is [N, C, spatial…], at the positions in `grid`, which is [N, result…, coordinate]. Coordinates
/// run from -1 to 1, and the first is that of the last axis.
Value grid_sample(Value x, Value grid, const Sampling& sampling);

/// The grid that applies each of the matrices [N, rank, rank + 1] to the positions of an image of the given sizes.
Value affine_grid(Value matrices, const Shape& sizes, bool align_corners);

}  // namespace fusile::ops
