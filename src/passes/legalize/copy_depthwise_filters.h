#pragma once

#include "graph/graph.h"
#include "target/target.h"

namespace fusile::passes {

/// Gives the filter of each depthwise convolution a view with the channels innermost, as they are in its input. Where
/// the planner stores that view, which for a constant it does at load, the filter is read in vectors. Layouts must be
/// assigned. A convolution with narrow groups counts as depthwise.
Graph copy_depthwise_filters(const Graph& graph, const Target& target);

}  // namespace fusile::passes
