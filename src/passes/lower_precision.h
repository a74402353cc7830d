#pragma once

#include "graph/graph.h"

namespace fusile::passes {

/// Rounds the operands of matrix products and convolutions to the 16-bit float `dtype`, in place of any casts between
/// floats that they had. Sums and results keep their precision, and products of float64 stay as they are.
Graph lower_precision(const Graph& graph, DType dtype);

/// Lets the same products, where they are of float32, round their operands to TF32.
Graph allow_tf32(const Graph& graph);

}  // namespace fusile::passes
