#pragma once

#include "graph/graph.h"
#include "target/target.h"

namespace fusile::passes {

/// Makes an int8 GEMM where both operands of a product are 8-bit integers, less a zero point and times a scale that do
/// not change along the depth. Zero points and scales are then applied to the int32 sums.
Graph multiply_bytes(const Graph& graph, const Target& target);

}  // namespace fusile::passes
