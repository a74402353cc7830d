#pragma once

#include "graph/graph.h"

namespace fusile::passes {

/// Drops the nodes that no output depends on. Inputs stay.
Graph eliminate_dead_code(Graph graph);

}  // namespace fusile::passes
