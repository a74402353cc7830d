// Finds the conditions under which a key adds nothing to a fold, so that whole tiles of keys can be left out. As in
// attention, the points of a fold's axes are called keys.
#pragma once

#include <vector>

#include "nest/folds.h"
#include "nest/masking.h"

namespace fusile {

struct KeyMask {
  /// A key counts only where all masks say that it matters.
  Mask mask;
  /// A hidden logit is a huge negative number and not -inf, so in a row with no other they all count.
  bool is_finite = false;
  /// Along a row, it changes at most once.
  bool is_monotonic = false;
};

/// A NaN or an infinity is lost if only a key that is left out has it. A finite mask is of the fold's one running max.
std::vector<KeyMask> find_key_masks(const Nest& nest, const Fold& fold);

/// Those of the conditions that `mask` joins which change at most once along the keys.
std::vector<Mask> monotonic_conditions(const Nest& nest, IndexSet keys, const Mask& mask);

}  // namespace fusile
