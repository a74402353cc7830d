#pragma once

#include "graph/graph.h"

namespace fusile::passes {

/// Removes what does nothing, merges neighbouring views, and replaces costly arithmetic with cheap. Every rule keeps
/// NaNs, infinities and the rounding of casts.
Graph simplify_algebra(const Graph& graph);

}  // namespace fusile::passes
