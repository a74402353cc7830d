// What each primitive accepts, and the type that it gives. This is the specification of a valid graph.
#pragma once

#include "graph/graph.h"

namespace fusile {

/// The type of `node`, whose operands are in `graph`. Throws an Error that says what does not fit. Sizes that must
/// agree are compared through the graph's SizeEnv, which may record guards.
Type infer_type(const Graph& graph, const Node& node);

}  // namespace fusile
