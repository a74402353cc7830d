// Turns a kernel into CUDA C++. It needs no GPU.
#pragma once

#include <string>

#include "kernel/kernel.h"
#include "target/target.h"

namespace fusile::cuda {

/// The grid has one dimension, and blocks have `kBlockThreads` threads.
struct LaunchShape {
  Expr blocks;
  int shared_bytes = 0;
};

struct GeneratedKernel {
  /// Of the function. Its parameters are the buffers, and then the sizes in `Kernel::sizes`, as int64.
  std::string name;
  std::string source;
  LaunchShape shape;
};

GeneratedKernel generate(const Kernel& kernel, const Target& target);

}  // namespace fusile::cuda
