#pragma once

#include "graph/graph.h"
#include "target/target.h"

namespace fusile::passes {

/// Offers a better laid out copy of each tensor that a GPU's product could read only element by element: channels-last
/// for a convolution, with the batch outermost or the depth innermost for a Dot, or with its rows padded to whole
/// vectors. The planner keeps the copy where it pays, and then its producer mostly writes it. Layouts must be assigned.
Graph offer_operand_copies(Graph graph, const Target& target);

}  // namespace fusile::passes
