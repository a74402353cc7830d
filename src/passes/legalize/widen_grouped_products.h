#pragma once

#include "graph/graph.h"
#include "target/target.h"

namespace fusile::passes {

/// Gives each grouped product at least two groups, rows, columns and steps of the depth. A nest has no axis for a size
/// of one, and a ragged batch needs all four.
/// One that sums the rows of its groups becomes a batched product instead, also where the target has no ragged depth.
Graph widen_grouped_products(Graph graph, const Target& target);

}  // namespace fusile::passes
