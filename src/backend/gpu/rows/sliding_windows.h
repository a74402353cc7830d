// Reductions over windows that overlap: depthwise convolutions, both of their gradients, and pools. A thread takes a
// run of neighbouring rows at once, so it loads and converts each element once for all the windows that cover it.
#pragma once

#include <optional>
#include <vector>

#include "backend/gpu/part.h"
#include "backend/gpu/team.h"
#include "backend/gpu/walk.h"

namespace fusile {

/// The points of one axis that a thread takes together.
struct WindowRun {
  int axis = 0;
  int length = 1;
  /// How far the window moves for each. That of the rows or that of the taps is one.
  int step = 1;
};

/// What a term needs of the rows and the taps that a thread is at. One that `Slides` needs only the sum of their steps.
enum class WindowUse : std::uint8_t { Neither, Row, Tap, Slides, Both };

struct SlidingWindows {
  /// Along an axis of the rows, and along a reduced one. The taps divide theirs.
  WindowRun rows;
  WindowRun taps;
  /// By term.
  std::vector<WindowUse> uses;
  /// Of one axis of the rows.
  Walk lanes;
  /// The terms that are the same in all of those, in order.
  std::vector<TermId> uniform;
  /// Another axis of the rows along which windows overlap, or -1. A block lies along it, to share them in its cache.
  int second_axis = -1;
  Team team;
  int threads = kBlockThreads;

  /// The distinct values that a term with this use has in one tile of rows and taps.
  [[nodiscard]] int values_in_tile(WindowUse use) const;
  /// The outermost first: the other axes, the groups of lanes, the runs, the second axis, and the steps of a group.
  [[nodiscard]] std::vector<Expr> places(const Nest& nest) const;
};

/// Nothing unless all of the nest is one pass over such windows, and there are enough of them.
std::optional<SlidingWindows> plan_sliding_windows(const Task& task);

Schedule schedule_sliding_windows(const Task& task, const SlidingWindows& plan);

}  // namespace fusile
