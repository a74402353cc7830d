#pragma once

#include <span>

#include "kernel/lowering.h"

namespace fusile {

/// Throws for the first of `faults`, which are tensors, whose value shows an index out of range.
inline void raise_faults(std::span<const Tensor> tensors, std::span<const int> faults, std::span<const i64> values) {
  for (std::size_t i = 0; i < faults.size(); ++i) {
    if (values[i] != 0) fail("{}: the index {} is out of range", tensors[faults[i]].culprit, values[i]);
  }
}

}  // namespace fusile
