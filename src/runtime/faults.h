// The words in which gathers leave an index that was out of range. They lie in host memory, so a run that meets none
// pays for no copy and no clearing.
#pragma once

#include <span>

#include "runtime/backend.h"
#include "runtime/launch_list.h"

namespace fusile {

class FaultWords {
 public:
  FaultWords() = default;
  FaultWords(std::size_t count, const Backend& backend);

  [[nodiscard]] std::size_t size() const { return words_.size(); }
  [[nodiscard]] void* address(std::size_t position) const { return &words_[position]; }

  /// Kernels may be running meanwhile.
  [[nodiscard]] bool any() const;
  /// Clears the words, and throws for the first that was set. `faults` are the tensors that they stand for.
  void raise(std::span<const StoredTensor> tensors, std::span<const int> faults) const;

 private:
  Memory memory_;
  std::span<i64> words_;
};

}  // namespace fusile
