// Places the temporary tensors of one run in one block of memory, reusing the space of those that are dead.
//
// Sizes are symbolic, so the plan only says which tensors take turns in a slot. Offsets follow from the sizes of a run.
#pragma once

#include <span>
#include <vector>

#include "runtime/memory_stages.h"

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

  /// There are several only if the list has `freed_inputs`. A slot is taken again only in the stage that freed it.
  [[nodiscard]] const std::vector<MemoryStage>& stages() const { return stages_; }

  /// The first and the last stage in which a slot is used.
  using Life = std::pair<std::size_t, std::size_t>;
  [[nodiscard]] Life life_of(std::size_t slot) const { return lives_[slot]; }

 private:
  std::vector<std::vector<int>> slots_;
  std::vector<Life> lives_;
  std::vector<MemoryStage> stages_;
};

std::size_t bytes_of(const StoredTensor& tensor, std::span<const i64> sizes);

}  // namespace fusile
