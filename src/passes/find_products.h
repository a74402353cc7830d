#pragma once

#include "graph/graph.h"

namespace fusile::passes {

/// Turns `sum(a[:, None, :] * b[None, :, :], -1)`, over any axes and with any batch, into the matrix product that it
/// is.
Graph find_products(Graph graph);

}  // namespace fusile::passes
