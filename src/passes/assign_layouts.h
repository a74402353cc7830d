#pragma once

#include "graph/graph.h"

namespace fusile::passes {

/// Chooses the order in memory of each value's axes, so that convolutions read and write channels-last and the values
/// between them need no copy. The nodes stay as they are, and any choice gives the same results.
Graph assign_layouts(const Graph& graph);

}  // namespace fusile::passes
