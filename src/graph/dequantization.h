#pragma once

#include <vector>

#include "graph/graph.h"

namespace fusile {

/// Marks the nodes that lead from a tensor of narrow integers to a float operand of a product, by cheap arithmetic with
/// nothing else of their size: unpacking, zero points and scales. Storing any of them would undo the quantization.
std::vector<bool> find_dequantization(const Graph& graph);

}  // namespace fusile
