#pragma once

#include "graph/graph.h"

namespace fusile::passes {

/// Gives each update memory that it may write. Afterwards its first operand is a copy, a donated input or another
/// update; is not an output; and is no other update's first operand. Each donated output is the last of a chain of
/// updates that starts at its donor. Outputs must be isolated.
Graph claim_memory(const Graph& graph);

}  // namespace fusile::passes
