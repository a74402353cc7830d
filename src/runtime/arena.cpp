#include "runtime/arena.h"

#include <algorithm>
#include <set>

#include "support/dtype.h"

namespace fusile {
namespace {

// A GPU's cache lines have 128 bytes, and its libraries want their workspaces aligned to two.
constexpr i64 kSlotAlignment = 256;

/// The free slot that wastes least or, if none is large enough, that must grow least. Of equals, the one freed last,
/// which is the likeliest to be in the cache.
std::vector<std::size_t>::iterator best_fit(std::vector<std::size_t>& free_slots,
                                            std::span<const std::size_t> capacities, std::size_t bytes) {
  const auto misfit = [&](std::size_t slot) {
    const std::size_t capacity = capacities[slot];
    return capacity >= bytes ? std::pair(0, capacity - bytes) : std::pair(1, bytes - capacity);
  };
  return std::ranges::min_element(free_slots, {}, misfit);
}

}  // namespace

std::size_t bytes_of(const StoredTensor& tensor, std::span<const i64> sizes) {
  return bytes_of(tensor.dtype, std::max<i64>(evaluate(tensor.elements, sizes), 0));
}

ArenaPlan::ArenaPlan(const LaunchList& list) {
  // All that a loop touches lives from its first launch to its last.
  std::vector<std::vector<int>> uses(list.at_run.size());
  std::ranges::transform(list.at_run, uses.begin(), &Launch::tensors);
  for (const LaunchLoop& loop : list.loops) {
    std::set<int> touched;
    for (std::size_t step = loop.begin; step < loop.end; ++step) touched.insert(uses[step].begin(), uses[step].end());
    uses[loop.begin] = uses[loop.end - 1] = {touched.begin(), touched.end()};
  }
  std::vector<std::size_t> last_use(list.tensors.size());
  for (std::size_t step = 0; step < uses.size(); ++step) {
    for (const int tensor : uses[step]) last_use[tensor] = step;
  }

  std::vector<int> slot_of(list.tensors.size(), -1);
  std::vector<std::size_t> capacities;
  std::vector<std::size_t> free_slots;
  const auto place = [&](int tensor) {
    const std::size_t bytes = bytes_of(list.tensors[tensor], list.typical_sizes);
    if (const auto fit = best_fit(free_slots, capacities, bytes); fit != free_slots.end()) {
      slot_of[tensor] = static_cast<int>(*fit);
      free_slots.erase(fit);
    } else {
      slot_of[tensor] = static_cast<int>(slots_.size());
      slots_.emplace_back();
      capacities.push_back(0);
    }
    slots_[slot_of[tensor]].push_back(tensor);
    capacities[slot_of[tensor]] = std::max(capacities[slot_of[tensor]], bytes);
  };

  for (std::size_t step = 0; step < list.at_run.size(); ++step) {
    const std::vector<int>& used = uses[step];
    for (const int tensor : used) {
      if (slot_of[tensor] < 0 && list.tensors[tensor].role == TensorRole::Temporary) place(tensor);
    }
    for (const int tensor : used) {
      if (list.tensors[tensor].role == TensorRole::Temporary && last_use[tensor] == step) {
        free_slots.insert(free_slots.begin(), slot_of[tensor]);
      }
    }
  }
}

ArenaLayout ArenaPlan::layout(std::span<const StoredTensor> tensors, std::span<const i64> sizes) const {
  ArenaLayout layout;
  i64 end = 0;
  for (const std::vector<int>& slot : slots_) {
    const i64 start = round_up(end, kSlotAlignment);
    layout.offsets.push_back(start);
    for (const int tensor : slot) {
      end = std::max(end, checked_add(start, static_cast<i64>(bytes_of(tensors[tensor], sizes))));
    }
  }
  layout.bytes = end;
  return layout;
}

}  // namespace fusile
