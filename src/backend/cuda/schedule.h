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

/// GEMV: a block for some columns of the products of `stage`, in a nest that `is_matvec`.
Part schedule_matvec(const Task& task, const Stage& stage, std::span<const int> stores);

/// A block for each share of the entries, in a nest with a Segment term.
Part schedule_segments(const Task& task);

/// GEMM: a block for each tile of the products of `stage`. The stores have all of their axes, and maybe more.
Part schedule_contract(const Task& task, const Stage& stage, std::span<const int> stores);
/// The same with wgmma, if the GPU has it and the operands are 16-bit floats.
std::optional<Part> schedule_pipeline(const Task& task, const Stage& stage, std::span<const int> stores);

}  // namespace fusile::cuda
