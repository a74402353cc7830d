#pragma once

#include "graph/graph.h"

namespace fusile::passes {

/// Gives each grouped product at least two groups, rows, columns and steps of the depth. A nest has no axis for a size
/// of one, and a ragged batch needs all four.
Graph widen_grouped_products(Graph graph);

}  // namespace fusile::passes
