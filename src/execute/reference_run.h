// Runs a traced graph on the reference interpreter.
#pragma once

#include <span>
#include <vector>

#include "graph/graph.h"

namespace fusile {

/// The values of `nodes` by the reference interpreter.
std::vector<Array> reference_values(const Graph& graph, std::span<const NodeId> nodes, std::span<const Array> inputs,
                                    std::span<const i64> sizes);
/// Those of the outputs. A complex one comes as pairs of reals.
std::vector<Array> reference_outputs(const Graph& graph, std::span<const Array> inputs, std::span<const i64> sizes);

}  // namespace fusile
