// The schedules: each lays some of a nest's stores, and all that they need, onto a range of a launch's blocks.
#pragma once

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "backend/cuda/dialect.h"
#include "backend/cuda/machine.h"

namespace fusile::cuda {

// As in device/block.cuh.
inline constexpr int kWarpThreads = 32;

/// The results of so many products fit in shared memory together, in tiles of the usual side.
inline constexpr int kMaxProductsPerTile = 4;
inline constexpr int kUsualTileSide = 64;

inline std::string tensor_map_name(std::size_t position) { return "map" + std::to_string(position); }

}  // namespace fusile::cuda
