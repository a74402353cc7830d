#pragma once

#include "graph/graph.h"

namespace fusile {

/// Throws an Error, which names the node, unless the graph is well formed: every node follows its type rule, inputs
/// and outputs are listed once, and layouts are permutations that stand only where they may.
void verify(const Graph& graph);

}  // namespace fusile
