#pragma once

#include "graph/graph.h"
#include "target/target.h"

namespace fusile::passes {

/// Decides which values a backward pass gets from the forward one, and lets it compute the others again. It takes the
/// minimum cut between the time to store and load a value, and the time to repeat its arithmetic.
Graph rematerialize(Graph graph, const Target& target);

}  // namespace fusile::passes
