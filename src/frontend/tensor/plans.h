// The models that run functions of tensors, cached by structure.
//
// Kernels are faster for knowing their sizes, and plans last longer for not knowing them. So a size is open from the
// start unless a tiled operation has it, or for a position may read it, and is opened once it has been seen to change.
#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "frontend/tensor/function.h"

namespace fusile::lazy {

struct Job {
  struct Argument {
    /// Absent for a number.
    std::optional<Array> array;
    Scalar number;
    bool may_be_written = false;
  };

  std::shared_ptr<const Function> function;
  /// Variables of the function.
  std::vector<int> results;
  std::vector<Argument> arguments;
  Device device;
  bool expects_new_sizes = false;
};

// One thread at a time may call these.

/// Sets `has_overwritten` before it writes over any argument.
std::vector<Array> run(const Job& job, bool& has_overwritten);
Report explain(const Job& job, const ExplainOptions& options);

}  // namespace fusile::lazy
