#include "runtime/arena.h"

#include <algorithm>
#include <ranges>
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

/// The slots, as the launches so far have left them.
struct Slots {
  std::vector<std::size_t> capacities;
  std::vector<std::size_t> free;
  /// Of the slots that have not been returned.
  std::size_t bytes = 0;

  std::size_t take(std::size_t wanted) {
    std::size_t slot = capacities.size();
    if (const auto fit = best_fit(free, capacities, wanted); fit != free.end()) {
      slot = *fit;
      free.erase(fit);
    } else {
      capacities.push_back(0);
    }
    bytes += std::max(capacities[slot], wanted) - capacities[slot];
    capacities[slot] = std::max(capacities[slot], wanted);
    return slot;
  }

  /// The free ones, as all the slots there are.
  [[nodiscard]] Slots spare() const {
    Slots spare;
    for (const std::size_t slot : free) {
      spare.free.push_back(spare.capacities.size());
      spare.bytes += spare.capacities.emplace_back(capacities[slot]);
    }
    return spare;
  }
};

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

  StagePlanner planner(list, uses, last_use);
  std::vector<int> slot_of(list.tensors.size(), -1);
  const auto is_temporary = [&](int tensor) { return list.tensors[tensor].role == TensorRole::Temporary; };
  const auto is_new = [&](int tensor) { return is_temporary(tensor) && slot_of[tensor] < 0; };
  const auto typical_bytes = [&](int tensor) { return bytes_of(list.tensors[tensor], list.typical_sizes); };
  Slots slots;
  std::size_t stage = 0;
  for (std::size_t step = 0; step < list.at_run.size(); ++step) {
    const std::vector<int>& used = uses[step];
    Slots trial = slots.spare();
    const std::size_t spare_bytes = trial.bytes;
    std::size_t new_bytes = 0;
    for (const int tensor : used | std::views::filter(is_new)) {
      trial.take(typical_bytes(tensor));
      new_bytes += typical_bytes(tensor);
    }
    if (planner.starts_stage(step, slots.bytes - spare_bytes + trial.bytes, trial.bytes - new_bytes)) {
      ++stage;
      slots.free.clear();
      slots.bytes -= spare_bytes;
    }

    for (const int tensor : used | std::views::filter(is_new)) {
      slot_of[tensor] = static_cast<int>(slots.take(typical_bytes(tensor)));
      slots_.resize(slots.capacities.size());
      lives_.resize(slots_.size(), {stage, stage});
      slots_[slot_of[tensor]].push_back(tensor);
    }
    for (const int tensor : used | std::views::filter(is_temporary)) {
      lives_[slot_of[tensor]].second = stage;
      if (last_use[tensor] == step) slots.free.insert(slots.free.begin(), slot_of[tensor]);
    }
  }
  stages_ = std::move(planner).finish();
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
