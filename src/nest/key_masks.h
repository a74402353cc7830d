// Finds the conditions under which a key has no weight in a streamed softmax, so that whole tiles of keys can be left
// out: of both products and of the reductions between them.
#pragma once

#include <vector>

#include "nest/masking.h"
#include "nest/shapes/softmax_chain.h"
#include "nest/shapes/streamed_chain.h"

namespace fusile {

struct KeyMask {
  /// A key counts only where all masks say that it matters.
  Mask mask;
  /// A hidden logit is a huge negative number and not -inf, so in a row with no other they all count.
  bool is_finite = false;
  /// Along a row, it changes at most once.
  bool is_monotonic = false;
};

std::vector<KeyMask> find_key_masks(const Nest& nest, const SoftmaxChain& chain);
std::vector<KeyMask> find_key_masks(const Nest& nest, const StreamedChain& chain);

}  // namespace fusile
