#pragma once

#include "graph/graph.h"

namespace fusile::passes {

/// A scan takes in no consumer, so the cast that rounds its result would be a launch. Where its operand was widened
/// from that type, the scan itself gets the 16-bit type, and a GPU carries its running value in float32.
Graph narrow_scans(Graph graph);

}  // namespace fusile::passes
