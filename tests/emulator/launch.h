#pragma once

#include <string>
#include <vector>

#include "backend/cuda/host/driver.h"
#include "grid.h"

namespace emulator {

/// A launch with a copy of its arguments.
class Call {
 public:
  explicit Call(const Launch& launch) : launch_(launch) {}

  /// Refuses what the card would.
  Result update(const fusile::cuda::KernelNodeParameters& parameters);
  void operator()();

 private:
  Launch launch_;
  /// As aligned as a tensor map must be.
  std::vector<std::vector<fusile::cuda::EncodedTensorMap>> arguments_;
};

}  // namespace emulator
