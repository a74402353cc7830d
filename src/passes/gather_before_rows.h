#pragma once

#include "graph/graph.h"

namespace fusile::passes {

/// Where one element of each row is picked from `x - row_max`, or from any other arithmetic between a tensor and one
/// value for each row, picks it from `x` and does the arithmetic, and any conversions, afterwards. A loss then stores
/// no log-probabilities.
///
/// `only_if_shared` leaves a gather alone unless something else, such as a backward pass, reads that arithmetic's
/// result or its row's value.
Graph gather_before_rows(const Graph& graph, bool only_if_shared);

}  // namespace fusile::passes
