// What sets the graph of a training step apart.
#pragma once

#include <vector>

#include "graph/graph.h"

namespace fusile {

/// For each node, whether it is of a backward pass, or follows from one.
std::vector<bool> in_backward_pass(const Graph& graph);

/// The first product of a backward pass, or else the graph's size. What is computed before it and read after it is held
/// for long. If that product repeats attention's, the turn comes at the pass's first node, since what prepares it would
/// keep the forward scores from staying on chip.
NodeId turning_point(const Graph& graph, const std::vector<bool>& is_backward);

/// For each node, whether it is compared for equality with other floats, as the gradient of a maximum does. It must
/// then be computed only once, since two kernels may round it differently.
std::vector<bool> compared_exactly(const Graph& graph);

}  // namespace fusile
