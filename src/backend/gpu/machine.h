// What a kind of GPU gives the schedules: a printer for their operations, and its intrinsics.
#pragma once

#include "backend/gpu/part.h"

namespace fusile {

struct Chain;
struct ChainTiling;
class Butterflies;
class ProductIntrinsics;

/// What bounds a schedule, besides the facts in `Target`.
struct MachineLimits {
  /// The threads of a block: powers of two.
  int smallest_block = kBlockThreads;
  int largest_block = kBlockThreads;
  /// So many neighbouring threads can shuffle values. It is 1 where none can.
  int subgroup = 1;
  /// The lanes of a vector access, and its bytes.
  int fewest_lanes = 2;
  int most_lanes = kVectorBytes;
  int vector_bytes = kVectorBytes;
  /// The trips of a loop with a long body that may be unrolled.
  int unrolled_turns = 1;
  bool has_float64 = true;
  /// Those of 32 bits that the threads of a block can count on together.
  int registers = 32768;
  /// If not 0, the device ends a thread's loops after so many trips in all.
  int loop_trips = 0;
};

class Machine {
 public:
  virtual ~Machine() = default;

  [[nodiscard]] virtual const Dialect& dialect() const = 0;
  [[nodiscard]] virtual MachineLimits limits() const = 0;

  // Rows.
  [[nodiscard]] virtual const Butterflies& butterflies() const = 0;

  // Products.
  [[nodiscard]] virtual const ProductIntrinsics& product_intrinsics() const = 0;

  /// The ways to hold a chain in registers that fit, the fastest first.
  [[nodiscard]] virtual std::vector<ChainTiling> chain_tilings(const Task& task, const Chain& chain) const = 0;
};

}  // namespace fusile
