#pragma once

#include "graph/graph.h"
#include "target/target.h"

namespace fusile::passes {

/// Adds channels of zeros to both operands of a 16-bit convolution, up to a multiple of 8 bytes in each group. A padded
/// copy of an image can then go to a GPU's matrix units in vectors, and not element by element. In TF32 it adds up
/// to half as many again, if TMA can then fetch the patches.
Graph pad_channels(const Graph& graph, const Target& device);

}  // namespace fusile::passes
