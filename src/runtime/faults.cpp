#include "runtime/faults.h"

#include <algorithm>
#include <atomic>

namespace fusile {

FaultWords::FaultWords(std::size_t count, const Backend& backend) {
  if (count == 0) return;
  memory_ = backend.allocate_mapped(count * sizeof(i64));
  words_ = {static_cast<i64*>(memory_.get()), count};
  std::ranges::fill(words_, 0);
}

bool FaultWords::any() const {
  return std::ranges::any_of(words_, [](i64& word) { return std::atomic_ref(word).load() != 0; });
}

void FaultWords::raise(std::span<const StoredTensor> tensors, std::span<const int> faults) const {
  if (!any()) return;
  std::string first;
  for (std::size_t i = 0; i < faults.size(); ++i) {
    const i64 index = std::atomic_ref(words_[i]).exchange(0);
    if (index != 0 && first.empty()) {
      const StoredTensor& fault = tensors[faults[i]];
      first = fault.complaint.empty() ? fmt::format("{}: the index {} is out of range", fault.culprit, index)
                                      : fmt::format("{}: {}", fault.culprit, fault.complaint);
    }
  }
  if (!first.empty()) throw Error(first);
}

}  // namespace fusile
