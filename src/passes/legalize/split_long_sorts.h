#pragma once

#include "graph/graph.h"

namespace fusile::passes {

/// A row of more than `longest` keys is sorted in runs of that length, which are then merged in pairs. Each element
/// finds its place in a merge by bisection, so a merge is two maps that all workers share.
/// A vector of small keys is sorted by counting instead.
Graph split_long_sorts(const Graph& graph, i64 longest);

}  // namespace fusile::passes
