#include "runtime/memory_stages.h"

#include <algorithm>
#include <utility>

#include "runtime/arena.h"

namespace fusile {
namespace {

// A stage costs some microseconds, and is not worth less memory than this, or than this part of the peak.
constexpr std::size_t kNegligibleBytes = 1 << 20;
constexpr std::size_t kPartsOfPeak = 512;

void append(std::vector<int>& to, const std::vector<int>& more) { to.insert(to.end(), more.begin(), more.end()); }

}  // namespace

StagePlanner::StagePlanner(const LaunchList& list, std::span<const std::vector<int>> uses,
                           std::span<const std::size_t> last_use)
    : list_(list), alone_(std::max<std::size_t>(uses.size(), 1)), taken_(alone_.size()), freed_(alone_.size()) {
  std::vector<std::size_t> first_use(list.tensors.size());
  for (std::size_t launch = uses.size(); launch-- > 0;) {
    for (const int tensor : uses[launch]) first_use[tensor] = launch;
  }
  std::vector<bool> is_donor(list.tensors.size());
  for (const StoredTensor& tensor : list.tensors) {
    if (tensor.donor) is_donor[*tensor.donor] = true;
  }

  std::vector<std::size_t> born(alone_.size());
  std::vector<std::size_t> died(alone_.size());
  for (int id = 0; id < std::ssize(list.tensors); ++id) {
    const StoredTensor& tensor = list.tensors[id];
    const std::size_t bytes = bytes_of(tensor, list.typical_sizes);
    const bool is_input = tensor.role == TensorRole::Input && !is_donor[tensor.position];
    if (const std::optional<int> input = is_input ? tensor.position : tensor.donor) {
      if (!list.freed_inputs || !list.freed_inputs->contains(*input)) continue;
      alone_[last_use[id]].freed_inputs.push_back(*input);
      freed_[last_use[id]] += bytes;
      held_ += bytes;
    } else if (tensor.role == TensorRole::Output) {
      alone_[first_use[id]].outputs.push_back(id);
      taken_[first_use[id]] += bytes;
    } else if (tensor.role == TensorRole::Temporary && !uses.empty() &&
               std::ranges::count(uses[first_use[id]], id) > 0) {
      born[first_use[id]] += bytes;
      died[last_use[id]] += bytes;
    }
  }

  std::size_t level = held_;
  for (std::size_t launch = 0; launch < alone_.size(); ++launch) {
    level += taken_[launch] + born[launch];
    limit_ = std::max(limit_, level);
    level -= freed_[launch] + died[launch];
  }
}

bool StagePlanner::starts_stage(std::size_t launch, std::size_t arena_bytes, std::size_t spare_bytes) {
  const auto is_around = [&](const LaunchLoop& loop) { return loop.begin < launch && launch < loop.end; };
  const std::size_t negligible = std::max(kNegligibleBytes, limit_ / kPartsOfPeak);
  held_ += taken_[launch];
  const bool starts = list_.freed_inputs && held_ + arena_bytes > limit_ + negligible &&
                      dead_ + spare_bytes > negligible && std::ranges::none_of(list_.loops, is_around);
  if (starts) {
    stages_.push_back({.begin = launch});
    held_ -= std::exchange(dead_, 0);
  }
  dead_ += freed_[launch];
  return starts;
}

std::vector<MemoryStage> StagePlanner::finish() && {
  auto stage = stages_.begin();
  for (std::size_t launch = 0; launch < alone_.size(); ++launch) {
    if (stage + 1 != stages_.end() && stage[1].begin == launch) ++stage;
    append(stage->outputs, alone_[launch].outputs);
    append(stage->freed_inputs, alone_[launch].freed_inputs);
  }
  return std::move(stages_);
}

}  // namespace fusile
