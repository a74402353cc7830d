#pragma once

#include "graph/graph.h"

namespace fusile::passes {

/// Where a product with constant weights is only scaled and shifted by per-channel constants, as by a batch norm, moves
/// the scale onto the weights and merges the shifts into one bias. With 16-bit weights it only merges the scales.
Graph fold_batch_norm(const Graph& graph);

}  // namespace fusile::passes
