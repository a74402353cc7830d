// Places the temporary tensors of one run in one block of memory, reusing the space of those that are dead.
//
// Sizes are symbolic, so the plan only says which tensors take turns in a slot. Offsets follow from the sizes of a run.
#pragma once

#include <span>
#include <vector>

#include "runtime/launch_list.h"

namespace fusile {

struct ArenaLayout {
  std::size_t bytes = 0;
  std::vector<std::size_t> offsets;  ///< By slot.
};

class ArenaPlan {
 public:
  explicit ArenaPlan(const LaunchList& list);

  [[nodiscard]] ArenaLayout layout(std::span<const StoredTensor> tensors, std::span<const i64> sizes) const;

  /// For each slot, the tensors that take turns in it.
  [[nodiscard]] const std::vector<std::vector<int>>& slots() const { return slots_; }

 private:
  std::vector<std::vector<int>> slots_;
};

std::size_t bytes_of(const StoredTensor& tensor, std::span<const i64> sizes);

}  // namespace fusile
