#pragma once

#include <string>

#include "graph/graph.h"

namespace fusile {

/// A line for each node and each output, such as `%2 = reduce %1 sum axes=[1] : float32[s0, 1]  # its origin`.
std::string to_string(const Graph& graph);

}  // namespace fusile
