// How the blocks of a GPU run a kernel with a fold.
//
// A block takes a few rows through all steps, with their states in shared memory. Each nest is a phase, and a barrier
// follows it. A thread keeps its place in each phase from step to step, so it can hold its share of the weights, and
// fetch its share of the sequences ahead of time.
#pragma once

#include <optional>
#include <tuple>

#include "backend/gpu/machine.h"

namespace fusile {

/// A team's pass over some axes, in which it accumulates loop terms or else writes stores.
struct FoldSweep {
  IndexSet axes = 0;
  std::vector<TermId> results;
  std::vector<int> stores;
  /// Of each member, if they are written out. Else the sweep is a loop.
  std::optional<int> turns;

  [[nodiscard]] std::vector<TermId> roots(const Nest& nest) const;
};

/// A thread's own element of a term: the term, and the sweep and turn if it varies along those.
struct FoldSlot {
  TermId term = kNoTerm;
  IndexSet axes = 0;
  int turn = 0;

  auto operator<=>(const FoldSlot&) const = default;
};

struct FoldPhase {
  /// Its offsets on chip count from the block's first row. It has two further axes, and no stages.
  Nest nest;
  int step_axis = 0;
  int local_row_axis = 0;
  std::vector<int> row_axes;
  /// The axes within a row for each point of which there is a team.
  IndexSet points = 0;
  int team = 1;
  std::vector<FoldSweep> sweeps;
  /// Whether there are enough teams for all points of a block. Only then does a thread keep its place.
  bool is_fixed = false;
  /// Loads that are the same in each step, and those that are not but need no state.
  std::vector<FoldSlot> held;
  std::vector<FoldSlot> fetched;

  /// Whether the term is a loop that each thread runs for itself.
  [[nodiscard]] bool is_serial(TermId id) const;
};

struct FoldPlan {
  /// One for each nest.
  std::vector<FoldPhase> phases;
  int threads = 0;
  int block_rows = 1;
  /// Written out in one trip of the loop, whose loads are all fetched during the trip before.
  int unrolled_steps = 1;
  /// So many of the held loads stay in registers, and the others in shared memory.
  int held_in_registers = 0;
  /// Whether each thread reads only the states that it wrote. They then stay in registers, and no step has a barrier.
  bool is_private = false;
  i64 shared_bytes = 0;
  double us_per_step = 0;
};

/// Whether the team needs shared memory to join the results of the sweep, where shuffles do not suffice.
bool joins_in_memory(const FoldPhase& phase, const FoldSweep& sweep, const Machine& machine);

/// The fastest, unless none fits the device.
std::optional<FoldPlan> plan_fold(const Kernel& kernel, const Target& target, const Machine& machine);

/// As `Backend::us_per_step`.
std::optional<double> us_per_step_on_gpu(const Kernel& kernel, const Target& target, const Machine& machine);

}  // namespace fusile
