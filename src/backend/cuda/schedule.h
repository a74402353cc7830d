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

/// A thread for each point of the stores' common axes, or for each vector of points. Loop terms are serial.
Part schedule_map(const Task& task, std::span<const int> stores);

/// A team of threads for each row, which goes through the Reduce stages that the stores need, and then writes them.
Part schedule_reduce(const Task& task, std::span<const int> stores);

/// GEMV: a block for some columns of the products of `stage`, in a nest that `is_matvec`.
Part schedule_matvec(const Task& task, const Stage& stage, std::span<const int> stores);

/// A thread, a warp or a block for each row of a nest that scans.
Part schedule_scan(const Task& task);

/// A team of threads for each row of a nest with Fourier transforms, which goes through all of its stages.
Part schedule_transforms(const Task& task);

/// A block for each row, or for a few short ones, of a nest that sorts.
Part schedule_sort(const Task& task);

/// A block for each share of the entries, in a nest with a Segment term.
Part schedule_segments(const Task& task);

/// GEMM: a block for each tile of the products of `stage`. The stores have all of their axes, and maybe more.
Part schedule_contract(const Task& task, const Stage& stage, std::span<const int> stores);
/// The same with wgmma, if the GPU has it and the operands are 16-bit floats.
std::optional<Part> schedule_pipeline(const Task& task, const Stage& stage, std::span<const int> stores);

}  // namespace fusile::cuda
