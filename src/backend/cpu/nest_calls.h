// Nests of one kernel that differ only in their buffers, in where they start in them and in the names of their sizes
// share their routines. So the parts of a wide split or concatenation are compiled once.
#pragma once

#include <optional>
#include <vector>

#include "nest/kernel.h"

namespace fusile::cpu {

/// What the buffers and the sizes of a shared nest stand for in the kernel.
struct NestArguments {
  struct View {
    int buffer = 0;
    /// In bytes, and in the kernel's sizes.
    Expr start;
  };
  std::vector<View> buffers;
  std::vector<int> sizes;
};

struct NestCall {
  Nest nest;
  std::vector<i64> typical_sizes;
  /// Absent if the nest is the kernel's own.
  std::optional<NestArguments> arguments;
  /// The position of the first call with the same nest.
  std::size_t first = 0;
};

/// One for each nest, in order.
std::vector<NestCall> calls_of(const Kernel& kernel);

}  // namespace fusile::cpu
