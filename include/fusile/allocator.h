// For a framework that keeps the device's memory itself, as PyTorch does.
#pragma once

#include <cstddef>
#include <memory>

#include "fusile/error.h"

namespace fusile {

/// Serves one run, on its thread. On a GPU it must be stream-ordered: memory returns to it while the kernels that use
/// it are still queued, so only later work on the same stream may have it. Its addresses are aligned to 64 bytes on the
/// host, and to 256 on a GPU.
class FUSILE_API Allocator {
 public:
  virtual ~Allocator() = default;

  /// For the dense elements of `Model::outputs()[position]`. The caller keeps them.
  virtual void* allocate_output(std::size_t position, std::size_t bytes) = 0;
  /// For intermediate tensors. It returns with its last copy.
  virtual std::shared_ptr<void> allocate(std::size_t bytes) = 0;
  /// No further kernel uses `Model::inputs()[position]`, which is one of `Options::freed_inputs`.
  virtual void free_input(std::size_t position) = 0;
};

}  // namespace fusile
