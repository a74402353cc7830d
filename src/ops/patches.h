// Operations on the single elements of sliding windows. A tensor is [N, C, spatial…].
#pragma once

#include <optional>
#include <vector>

#include "ops/pooling.h"

namespace fusile::ops {

/// int64: where in the flattened `x` each window has its first maximum. With `column_major`, the first spatial axis
/// counts fastest.
Value max_pool_positions(Value x, const std::vector<WindowAxis>& window, bool column_major);

/// Adds up `patches`, [N, C × window elements, windows], where they lie in an image of the given sizes.
Value fold_patches(Value patches, const Shape& sizes, const std::vector<WindowAxis>& window);

struct Deformation {
  /// [N, groups × window elements × spatial rank, result…]: how far each element of each window is moved.
  Value offsets;
  /// [N, groups × window elements, result…]: a factor for each.
  std::optional<Value> mask;
  i64 groups = 1;
};

/// As `convolution`, with linear interpolation, and zeros outside `x`.
Value deformable_convolution(Value x, Value weights, const std::vector<WindowAxis>& window, i64 groups,
                             const Deformation& deformation);

}  // namespace fusile::ops
