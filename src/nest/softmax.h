// Names the terms of plain attention. It decides nothing about what may fuse.
#pragma once

#include <optional>

#include "nest/factors.h"
#include "nest/folds.h"

namespace fusile {

struct AttentionTerms {
  /// In the nest that was given.
  Exponentials weights;
  /// After `stream_sums`, and its one fold.
  Nest streamed;
  Fold fold;
};

/// For a nest of two products, which reads the first only through the max of some logits, and through sums of their
/// exponentials. The second product is such a sum.
std::optional<AttentionTerms> find_attention(const Nest& nest);

}  // namespace fusile
