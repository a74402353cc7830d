#pragma once

#include "graph/graph.h"

namespace fusile::passes {

/// Moves each update behind all that read the memory which it takes over, directly or through views. Readers that need
/// the update's result too get a copy of the old value, and so do the update's own other operands. It may leave dead
/// views behind.
Graph order_updates(const Graph& graph);

}  // namespace fusile::passes
