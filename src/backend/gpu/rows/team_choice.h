// How many threads share a row. It takes plain numbers, so that the cost model can ask too.
#pragma once

#include "backend/gpu/machine.h"
#include "backend/gpu/team.h"

namespace fusile {

/// Fewer neighbouring threads than this use only a part of each memory transaction.
inline constexpr int kCoalescedThreads = 8;
/// How many teams there are to choose from, by `RowShape::schedule`.
inline constexpr int kTeamChoices = 3;

struct RowShape {
  /// A vector of rows counts as one.
  double rows = 1;
  /// Of the longest pass.
  double steps = 1;
  /// Those that differ from row to row, and from step to step.
  int loads = 1;
  /// What the narrowest of those reads.
  int load_bytes = kVectorBytes;
  /// Of the longest loop within a step.
  double serial_trips = 1;
  /// Whether a row is gone through more than once.
  bool revisits = false;
  /// Whether memory goes on with the next row, rather than with more of this one.
  bool interleaved = false;
  /// Whether the launch has no other nest and no product, whose registers a larger block would cap.
  bool is_alone = true;
  int schedule = 0;
};

/// The rows along `axis` that a team may take at once. More would spread each load of a warp over many cache lines.
int most_rows_of_team(const Nest& nest, int axis, std::span<const i64> sizes);

Team choose_team(const RowShape& shape, const Target& target, const MachineLimits& limits);

/// Of a block of such teams.
int threads_for(Team team, const RowShape& shape, const Target& target, const MachineLimits& limits);

}  // namespace fusile
