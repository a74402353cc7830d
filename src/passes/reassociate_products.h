#pragma once

#include "graph/graph.h"

namespace fusile::passes {

/// Turns (x · A) · B into x · (A · B) where A and B are constant matrices, and their product is smaller than the two
/// together. It is then computed at load. A low-rank pair stays as it is.
Graph reassociate_products(const Graph& graph);

}  // namespace fusile::passes
