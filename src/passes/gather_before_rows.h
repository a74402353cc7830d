#pragma once

#include "graph/graph.h"

namespace fusile::passes {

/// Where one element of each row is picked from `x - peak`, or from any other arithmetic between a tensor and one value
/// for each row, picks it from `x` and does the arithmetic afterwards. A loss then stores no log-probabilities.
Graph gather_before_rows(const Graph& graph);

}  // namespace fusile::passes
