#pragma once

#include "graph/graph.h"

namespace fusile::passes {

/// Where only the first few places of a short sorted row are read, as a router's top-k does, finds each by a reduction.
/// That is less work than the sort, and fuses with the work on the row before and after it.
Graph reduce_top_k(Graph graph);

}  // namespace fusile::passes
