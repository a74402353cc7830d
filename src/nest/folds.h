// Groups the loops of a row into folds: passes over some axes that carry their results as state.
//
// Each result has an associative merge, which is its reducer or, for a product, the sum. So the axes can be taken a
// tile at a time, in any order, and shared among threads and blocks.
#pragma once

#include <vector>

#include "nest/nest.h"

namespace fusile {

/// A max, and sums of the same fold that are linear in exp(x - shift). They are kept relative to the max so far: when
/// that rises, or two states merge, they are multiplied by exp(old shift - new shift).
struct RunningMax {
  TermId max = kNoTerm;
  /// The max, clamped to plus and minus `largest_shift`.
  TermId shift = kNoTerm;
  /// exp(x - shift).
  TermId weights = kNoTerm;
  std::vector<TermId> sums;
};

/// It is finite, so that the weight of an infinite x is zero or infinite, and not NaN.
double largest_shift(DType dtype);

struct Fold {
  IndexSet axes = 0;
  /// Reductions with one value for each row, and products whose left operand needs a loop. None needs another, but
  /// through `running`.
  std::vector<TermId> results;
  std::vector<RunningMax> running;
};

/// Each after those that it needs. The nest's roles must be assigned, and after `stream_sums` there are fewer.
std::vector<Fold> find_folds(const Nest& nest);

}  // namespace fusile
