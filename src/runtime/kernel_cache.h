// Gets executables for kernels: from the process if any model holds them, else from disk, else by compiling.
#pragma once

#include <functional>
#include <memory>
#include <span>
#include <vector>

#include "runtime/backend.h"
#include "support/hash.h"

namespace fusile {

struct Executables {
  /// For each kernel asked for. Equal kernels share one.
  std::vector<std::shared_ptr<const Executable>> each;
  int compiled = 0;
};

/// What the caches hold its machine code under. On a GPU, the bounds and the typical values of its sizes count only
/// as far as they change the source.
Digest code_key(const Kernel& kernel, const Backend& backend);

/// Compiles on all processors, one of which first runs `meanwhile`.
Executables executables_for(std::span<const Kernel* const> kernels, const Backend& backend,
                            const std::function<void()>& meanwhile = nullptr);

}  // namespace fusile
