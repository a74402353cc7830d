// Divides a kernel into products for a library, and an epilogue that reads their results. It needs no GPU.
#pragma once

#include <optional>
#include <variant>
#include <vector>

#include "backend/cuda/library/problems.h"
#include "nest/kernel.h"
#include "target/target.h"

namespace fusile::cuda {

struct Division {
  struct Product {
    std::variant<Matmul, Convolution> problem;
    /// The buffer of the epilogue that takes its dense result.
    int result = 0;
  };

  std::vector<Product> products;
  /// It has the kernel's buffers and then the scratch ones, and no nests if the products are all that is stored.
  Kernel epilogue;
  std::vector<i64> scratch_elements;
};

/// Nothing unless the kernel has products, and a library takes them all. Its sizes must be fixed, since a library
/// chooses its algorithm for them.
std::optional<Division> divide(const Kernel& kernel, const Target& target, bool may_round_sums);

}  // namespace fusile::cuda
