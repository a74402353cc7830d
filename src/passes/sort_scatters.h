#pragma once

#include "graph/graph.h"

namespace fusile::passes {

/// Turns each ScatterReduce into a Segment: the updates are sorted by their destination, and each element then combines
/// its own run of them. That needs no atomic operation, gives the same bits in every run, and is a value like any
/// other, which fuses with its consumers.
///
/// Only the indices are sorted. Their order is applied to whatever the updates are computed from, so that constant
/// indices and scales are reordered at load.
Graph sort_scatters(const Graph& graph);

}  // namespace fusile::passes
