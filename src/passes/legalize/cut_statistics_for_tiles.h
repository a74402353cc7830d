#pragma once

#include "graph/graph.h"
#include "target/target.h"

namespace fusile::passes {

/// Cuts the statistics of a product's result, a mean with its variance, a sum of squares or, on Hopper, the sums of
/// its columns, into chunks that one tile of the product covers. Its epilogue can then reduce them, and what remains is
/// to join the chunks.
///
/// A row that its norm can keep on chip stays whole: that kernel has to read it anyway.
///
/// Equal nodes must be merged before.
Graph cut_statistics_for_tiles(Graph graph, const Target& target);

}  // namespace fusile::passes
