#pragma once

#include <cstddef>

#include "fusile/dtype.h"
#include "support/arithmetic.h"

namespace fusile::cpu {

/// Turns `width` rows, `stride` elements apart, into a panel of `depth` rows of `width`, which is a multiple of four.
void transpose_panel(DType dtype, const std::byte* rows, i64 stride, i64 width, i64 depth, std::byte* panel);

}  // namespace fusile::cpu
