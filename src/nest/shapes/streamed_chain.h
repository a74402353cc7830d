// Recognises FlashAttention's backward passes: narrow products make a tile of scores, elementwise work turns those into
// weights, and products like P·V sum over the weights. The row max and row sum are given, so tiles just add up.
//
// As in attention, the columns of the scores are called keys. In the pass for the keys' gradient they are the queries.
#pragma once

#include <optional>
#include <vector>

#include "nest/nest.h"
#include "target/target.h"

namespace fusile {

struct StreamedChain {
  std::vector<TermId> scores;
  std::vector<TermId> pv_products;
  IndexSet keys = 0;
};

/// The nest's batch and rows must be set. It has no reduction, and every store lies behind a P·V product.
std::optional<StreamedChain> find_streamed_chain(const Nest& nest, const Target& target);

}  // namespace fusile
