// What Fusile knows of a GPU, and what the planner makes of that.
#pragma once

#include <optional>
#include <span>
#include <string>

#include "backend/cuda/host/driver.h"
#include "target/target.h"

namespace fusile::cuda {

struct Gpu {
  int ordinal = 0;
  DeviceHandle handle = 0;
  std::string name;
  /// The compute capability, as 10 * major + minor.
  int capability = 0;
  /// Kernels are written as for this older one, if FUSILE_CUDA_ARCH asks for that.
  std::optional<int> imitated_capability;
  /// If NVRTC does not know this GPU: the older one whose PTX the driver compiles for it.
  std::optional<int> ptx_capability;
  int multiprocessors = 0;
  i64 memory_bytes = 0;
  i64 l2_bytes = 0;
  i64 shared_bytes_per_block = 0;
  double cycles_per_us = 0;
  double memory_bytes_per_us = 0;

  /// As NVRTC takes it, such as "sm_90a", or "compute_90" for PTX.
  [[nodiscard]] std::string architecture() const;
};

/// Both throw if there is no driver.
int count_gpus();
Gpu query_gpu(int ordinal);

/// The GPU as a compiler sees it that knows these capabilities. Throws if it knows none that the GPU runs.
Gpu as_compiled_for(Gpu gpu, std::span<const int> known, const std::string& compiler_version);

/// Throws if the GPU is too old for the generated code.
Target target_of(const Gpu& gpu, const std::string& compiler_version);

}  // namespace fusile::cuda
