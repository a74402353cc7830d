// Runs compiled kernels on the thread pool. A launch returns when it is done.
#pragma once

#include <memory>
#include <vector>

#include "backend/cpu/blocking.h"
#include "backend/cpu/codegen/jit.h"
#include "backend/cpu/nest_calls.h"
#include "runtime/backend.h"

namespace fusile::cpu {

struct CompiledKernel : Executable {
  LoadedObject code;
  std::vector<CompiledNest> nests;
  /// For each nest.
  std::vector<std::optional<NestArguments>> arguments;
  /// As in `Kernel`.
  std::vector<int> sizes;
  /// Kept only if it has a fold.
  std::optional<Kernel> folded;
};

std::unique_ptr<Stream> make_stream(int threads);

}  // namespace fusile::cpu
