// The inner loop of every product: a register tile, generated once for each element type and number of rows.
#pragma once

#include <span>

#include "backend/cpu/frame.h"
#include "fusile/dtype.h"

namespace fusile::cpu {

/// For float32 or float64: at position `rows - 1`, the routine for that many rows, up to the host's `tile_rows`.
std::span<const TileRoutine> tile_routines(DType dtype);

}  // namespace fusile::cpu
