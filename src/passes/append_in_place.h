#pragma once

#include "graph/graph.h"

namespace fusile::passes {

/// Where a buffer, such as a KV cache, is extended by a concatenation that is written back over it, writes only what is
/// new. Readers of the concatenation then read the buffer. Scatters between the two move into the buffer too.
Graph append_in_place(const Graph& graph);

}  // namespace fusile::passes
