#pragma once

#include "graph/graph.h"

namespace fusile::passes {

/// Turns `softmax(x - max(x))` into `softmax(x)`, which subtracts that maximum itself, and takes one pass less.
Graph drop_repeated_shifts(Graph graph);

}  // namespace fusile::passes
