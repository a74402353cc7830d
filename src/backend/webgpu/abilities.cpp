#include "backend/webgpu/abilities.h"

#include <fmt/core.h>

#include <bit>

namespace fusile::webgpu {
namespace {

/// WebGPU does not tell an adapter's size or speed, so the planner gets those of a typical one.
struct Rates {
  int workers;
  i64 cache_bytes;
  double memory_bytes_per_us;
};
constexpr Rates kDiscrete{.workers = 128, .cache_bytes = 32 << 20, .memory_bytes_per_us = 1e6};
constexpr Rates kIntegrated{.workers = 16, .cache_bytes = 8 << 20, .memory_bytes_per_us = 1e5};
constexpr double kCyclesPerUs = 1500;

// With the barrier that follows each dispatch.
constexpr double kLaunchUs = 4;
constexpr int kLanes = 32;
constexpr int kTileSide = 64;
constexpr int kMatvecRows = 2;
constexpr i64 kLongestRow = 32768;
// A key and its position.
constexpr int kBytesOfSortedKey = 16;

}  // namespace

Target target_of(const Abilities& abilities, const std::string& adapter) {
  // Software is planned for as a large card is, so that it tests the same kernels.
  const Rates& rates = abilities.is_integrated ? kIntegrated : kDiscrete;
  // One binding is for faults.
  const int bindings = abilities.bindings - 1;
  return {
      .id = fmt::format("{} {} {} {} {} {} {} {}", adapter, abilities.bindings, abilities.workgroup_bytes,
                        abilities.has_float16, abilities.has_float64, abilities.subgroup, abilities.is_integrated,
                        abilities.is_software),
      .is_gpu = true,
      .workers = rates.workers,
      .lanes = kLanes,
      .local_bytes = abilities.workgroup_bytes - kReductionBytes,
      .cached_tensor_bytes = rates.cache_bytes / 4,
      .launch_us = kLaunchUs,
      .memory_bytes_per_us = rates.memory_bytes_per_us,
      .cache_bytes_per_us = 3 * rates.memory_bytes_per_us,
      .instructions_per_us = 4 * kCyclesPerUs,
      .flops_per_us = 4 * kLanes * kCyclesPerUs,
      .tile_rows = kTileSide,
      .tile_columns = kTileSide,
      .packing = Packing::Columns,
      .matvec_rows = kMatvecRows,
      .longest_row = kLongestRow,
      .longest_sort = std::bit_floor(static_cast<unsigned>(abilities.workgroup_bytes / kBytesOfSortedKey)),
      .segment_columns = kThreads,
      .has_ragged_depth = false,
      .max_buffers = std::min(bindings, Target().max_buffers),
      .max_bindings = bindings,
  };
}

}  // namespace fusile::webgpu
