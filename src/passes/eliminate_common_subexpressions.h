#pragma once

#include "graph/graph.h"

namespace fusile::passes {

/// Merges nodes that apply one primitive to the same operands. Large constants are the same only at the same address.
Graph eliminate_common_subexpressions(const Graph& graph);

}  // namespace fusile::passes
