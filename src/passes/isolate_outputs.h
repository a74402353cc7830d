#pragma once

#include "graph/graph.h"

namespace fusile::passes {

/// Gives a copy of its own to each output that is an input, a constant or another output, so that a kernel writes
/// every output.
Graph isolate_outputs(const Graph& graph);

}  // namespace fusile::passes
