#pragma once

#include "graph/graph.h"

namespace fusile::passes {

/// Applies `ops::ConcatenatedRows`.
Graph reduce_in_parts(Graph graph);

}  // namespace fusile::passes
