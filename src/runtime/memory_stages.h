// Divides a run into stages. Between two, it returns dead tensors to the caller's allocator and takes new ones.
//
// With a stage for each launch the peak of memory would be lowest, but launches of different stages cannot overlap. So
// a stage ends only where it would otherwise hold more than that peak.
#pragma once

#include <vector>

#include "runtime/launch_list.h"

namespace fusile {

struct MemoryStage {
  /// Its first launch.
  std::size_t begin = 0;
  /// The tensors of the outputs that it is the first to touch.
  std::vector<int> outputs;
  /// The positions of the inputs that are freed after it.
  std::vector<int> freed_inputs;
};

/// Counts the bytes that a run holds, while `ArenaPlan` goes through its launches.
class StagePlanner {
 public:
  /// `uses` has the tensors of each launch, and `last_use` the last launch of each tensor.
  StagePlanner(const LaunchList& list, std::span<const std::vector<int>> uses, std::span<const std::size_t> last_use);

  /// Starts a stage at this launch, if it should have one. The arena would else have `arena_bytes` with the launch's
  /// tensors, of which a new stage would return `spare_bytes`.
  bool starts_stage(std::size_t launch, std::size_t arena_bytes, std::size_t spare_bytes);

  [[nodiscard]] std::vector<MemoryStage> finish() &&;

 private:
  const LaunchList& list_;
  /// By launch, what it would take and free in a stage of its own, and the bytes of that.
  std::vector<MemoryStage> alone_;
  std::vector<std::size_t> taken_;
  std::vector<std::size_t> freed_;
  std::size_t limit_ = 0;

  std::vector<MemoryStage> stages_{1};
  /// Of inputs and outputs: all that the current stage holds, and the part of it that is dead.
  std::size_t held_ = 0;
  std::size_t dead_ = 0;
};

}  // namespace fusile
