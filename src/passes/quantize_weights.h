#pragma once

#include "fusile/options.h"
#include "graph/graph.h"

namespace fusile::passes {

/// Replaces each large, constant float operand of a Dot by its nearest quantized form, dequantized. The rounding is in
/// the graph too, and so runs at load.
Graph quantize_weights(const Graph& graph, Quantize quantize);

}  // namespace fusile::passes
