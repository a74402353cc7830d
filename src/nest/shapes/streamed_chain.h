// Recognises the passes of attention's gradient: narrow products make a tile of scores, elementwise work turns those
// into weights, and further products sum over the weights. The softmax's statistics are given, so tiles just add up.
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
  std::vector<TermId> mixtures;
  IndexSet keys = 0;
};

/// The nest's batch and rows must be set. It has no reduction, and every store lies behind a mixture.
std::optional<StreamedChain> find_streamed_chain(const Nest& nest, const Target& target);

}  // namespace fusile
