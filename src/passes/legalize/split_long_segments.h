#pragma once

#include "graph/graph.h"
#include "target/target.h"

namespace fusile::passes {

/// One worker takes a whole row of a Segment. Where a row may be long enough to keep all others waiting, the rows are
/// cut into pieces, and a second Segment combines those.
Graph split_long_segments(const Graph& graph, const Target& target);

}  // namespace fusile::passes
