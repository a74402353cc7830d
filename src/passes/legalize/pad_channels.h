#pragma once

#include "graph/graph.h"

namespace fusile::passes {

/// Adds channels of zeros to both operands of a 16-bit convolution, up to a multiple of 16 bytes. A padded copy of an
/// image can then go to a GPU's matrix units in whole vectors, and not element by element.
Graph pad_channels(const Graph& graph);

}  // namespace fusile::passes
