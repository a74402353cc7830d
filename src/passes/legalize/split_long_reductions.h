#pragma once

#include "graph/graph.h"
#include "target/target.h"

namespace fusile::passes {

/// Turns a reduction that would keep few workers busy for long into one over each chunk of its rows, and one over
/// the chunks. A variance takes each chunk around its own mean, and a softmax relative to its own max, so that the data
/// are read once for both reductions.
///
/// A target without a `longest_row` has only the groups of channels-last images cut, into lines of pixels, so that its
/// vectors can lie along all the channels.
///
/// Equal nodes must be merged before and after.
Graph split_long_reductions(const Graph& graph, const Target& target);

}  // namespace fusile::passes
