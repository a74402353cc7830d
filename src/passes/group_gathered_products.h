#pragma once

#include "graph/graph.h"
#include "target/target.h"

namespace fusile::passes {

/// Where each row is multiplied with a matrix that is gathered for it, as in `weights[expert]`, and rows share their
/// matrices: sorts the rows, and takes a grouped product. Between two such products the rows stay sorted.
Graph group_gathered_products(Graph graph, const Target& target);

}  // namespace fusile::passes
