// Places the tensors of one run in one block of memory, reusing the space of those that are dead.
//
// Sizes are symbolic, so the plan only says which tensors take turns in a slot. Offsets follow from the sizes of a run.
#pragma once

#include <span>
#include <vector>

#include "kernel/lowering.h"

namespace fusile {

struct ArenaLayout {
  std::size_t bytes = 0;
  /// By tensor; meaningful for those in `ArenaPlan::tensors`.
  std::vector<std::size_t> offsets;
};

class ArenaPlan {
 public:
  /// `holds_ports`: whether the inputs and outputs need room too, because kernels cannot reach the caller's arrays.
  ArenaPlan(const LaunchList& list, bool holds_ports);

  [[nodiscard]] ArenaLayout layout(std::span<const Tensor> tensors, std::span<const i64> sizes) const;

  [[nodiscard]] const std::vector<int>& tensors() const { return tensors_; }
  /// These lie side by side at the start of the arena, in this order.
  [[nodiscard]] const std::vector<int>& faults() const { return faults_; }

 private:
  std::vector<int> tensors_;
  std::vector<int> faults_;
  std::vector<std::vector<int>> slots_;
};

std::size_t bytes_of(const Tensor& tensor, std::span<const i64> sizes);

}  // namespace fusile
