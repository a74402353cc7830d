// A generated kernel on the device.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "backend/cuda/generator.h"
#include "backend/cuda/host/call.h"
#include "backend/cuda/host/function.h"

namespace fusile::cuda {

inline bool is_aligned(const void* address, std::size_t bytes) {
  return reinterpret_cast<std::uintptr_t>(address) % bytes == 0;
}

struct LoadedKernel final : Callable {
  LoadedKernel(const Kernel& kernel, const Target& target, std::string_view cubin, const SharedContext& context);

  [[nodiscard]] std::unique_ptr<Call> make_call() const override;

  /// Without its source.
  GeneratedKernel generated;
  Function function;
  std::vector<Buffer> buffers;
  /// What the code assumes of each buffer's address.
  std::vector<std::size_t> alignments;
  std::vector<int> sizes;
  bool awaits_inputs;
};

}  // namespace fusile::cuda
