#pragma once

#include "graph/graph.h"

namespace fusile::passes {

/// Rewrites every size with the equalities that the guards have established, so that sizes which are equal in this
/// variant are also spelled alike.
Graph specialize_sizes(const Graph& graph);

}  // namespace fusile::passes
