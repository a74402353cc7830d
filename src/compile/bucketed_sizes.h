// Which open sizes may choose schedules at launch.
#pragma once

#include <set>

#include "graph/graph.h"

namespace fusile {

/// All of them, unless the graph writes a part of an input and returns the whole, as a decode step does with its KV
/// cache. The cache's length would then pass through one bucket after another, and stop the loop for the compiler at
/// each. So only the sizes of the written parts count. The result holds ids of symbols.
std::set<int> bucketed_sizes(const Graph& graph, std::size_t symbols);

}  // namespace fusile
