#pragma once

#include "graph/graph.h"

namespace fusile::passes {

/// Cuts a reduction over a group of channels of a channels-last image into lines of pixels, so that a CPU's vectors can
/// lie along all the channels. Equal nodes must be merged before and after.
Graph split_image_groups(const Graph& graph);

}  // namespace fusile::passes
