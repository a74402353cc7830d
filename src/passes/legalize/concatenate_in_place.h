#pragma once

#include "graph/graph.h"

namespace fusile::passes {

/// Has the kernels of attention's gradients write their parts of a concatenation, as for a joint projection of Q, K and
/// V. They cannot share a launch, so it becomes a chain of updates of memory that holds nothing yet.
///
/// It comes after `claim_memory`.
Graph concatenate_in_place(Graph graph);

}  // namespace fusile::passes
