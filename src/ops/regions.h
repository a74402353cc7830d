// Pooling over boxes of an image [N, C, H, W]. The results are [boxes, C, height, width].
#pragma once

#include <array>

#include "ops/value.h"

namespace fusile::ops {

struct Regions {
  /// [boxes, 4]: the left, top, right and bottom, which `scale` turns into pixels.
  Value boxes;
  /// [boxes]: the image of each.
  Value images;
  double scale = 1;
  /// The height and the width of a result.
  std::array<i64, 2> bins{};
};

/// Each bin has `samples` along each axis or, if that is 0, about one for each pixel that it covers. The reducer is
/// Sum, for their mean, or Max. With `half_pixel`, pixel `i` has its centre at `i + 0.5`.
Value roi_align(Value x, const Regions& regions, i64 samples, Reducer reducer, bool half_pixel);

/// The largest of the whole pixels that each bin touches.
Value roi_max_pool(Value x, const Regions& regions);

}  // namespace fusile::ops
