#pragma once

#include "graph/graph.h"

namespace fusile::passes {

/// Computes the nodes whose operands are small constants or sizes. Large constants stay as they are: compiled kernels
/// fold those when the model is loaded.
Graph fold_constants(const Graph& graph);

}  // namespace fusile::passes
