#pragma once

#include <cstddef>

#include "fusile/dtype.h"
#include "support/arithmetic.h"

namespace fusile::cpu {

struct StridedRows {
  const std::byte* first;
  i64 stride;  ///< In elements.
};

/// Turns `height` rows of `width` elements into as many columns, of rows that lie `stride` elements apart.
void transpose(DType dtype, StridedRows rows, i64 height, i64 width, std::byte* turned, i64 stride);

}  // namespace fusile::cpu
