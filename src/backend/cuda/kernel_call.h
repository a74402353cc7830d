// A generated kernel on the device, and its arguments for one launch.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "backend/cuda/function.h"
#include "backend/cuda/generator.h"
#include "runtime/backend.h"

namespace fusile::cuda {

inline bool is_aligned(const void* address, std::size_t bytes) {
  return reinterpret_cast<std::uintptr_t>(address) % bytes == 0;
}

struct LoadedKernel final : Executable {
  LoadedKernel(const Kernel& kernel, const Target& target, std::string_view cubin, const SharedContext& context);

  /// Without its source.
  GeneratedKernel generated;
  Function function;
  std::vector<Buffer> buffers;
  /// What the code assumes of each buffer's address.
  std::vector<std::size_t> alignments;
  std::vector<int> sizes;
  bool awaits_inputs;
};

enum class Start : std::uint8_t {
  /// Once all that it depends on has ended.
  AfterEarlierWork,
  /// If it can, once the kernels that it depends on have begun. Those must write none of its settled buffers.
  Early,
};

/// Its methods need the context to be current.
class KernelCall {
 public:
  explicit KernelCall(const Executable& executable);
  KernelCall(KernelCall&&) = default;
  KernelCall& operator=(KernelCall&&) = default;
  ~KernelCall() = default;

  /// Returns whether any argument has changed.
  bool bind(std::span<void* const> buffers, std::span<const i64> sizes);

  [[nodiscard]] bool is_empty() const { return blocks_ == 0; }
  void launch(StreamHandle stream, Start start) const;
  /// Gives the arguments to the node into which an earlier `launch` was captured.
  void update(GraphInstanceHandle graph, NodeHandle node) const;

 private:
  const LoadedKernel* kernel_;
  bool is_bound_ = false;
  unsigned blocks_ = 0;
  std::vector<void*> buffers_;
  std::vector<i64> sizes_;
  std::vector<EncodedTensorMap> tensor_maps_;
  /// Point into the three above.
  std::vector<void*> arguments_;
};

}  // namespace fusile::cuda
