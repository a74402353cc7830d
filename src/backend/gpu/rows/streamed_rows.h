// A row that does not stay on chip is read once for a max and for the sums that are relative to it.
#pragma once

#include <optional>
#include <vector>

#include "nest/folds.h"

namespace fusile {

struct OnlineMax : RunningMax {
  /// The term whose max it is.
  TermId x = kNoTerm;
  /// If the nest has them: the one of `sums` that adds the bare weights, and the same sum over the x that are less than
  /// the max. The latter is not linear in the weights, but it is the former as it stood when the max last rose.
  TermId row_sum = kNoTerm;
  TermId sum_below = kNoTerm;
};

struct StreamedRows {
  /// Its stores are those of the nest that it stands for, and each Reduce stage is a fold.
  Nest nest;
  std::vector<OnlineMax> maxima;
};

/// Nothing if no sum could follow a max.
std::optional<StreamedRows> stream_rows(const Nest& nest);

}  // namespace fusile
