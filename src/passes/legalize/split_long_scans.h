#pragma once

#include "graph/graph.h"

namespace fusile::passes {

/// One worker scans a row. A few very long rows are therefore cut into blocks, each of which starts from a scan of the
/// blocks' totals. Sizes must have the bounds of their classes.
Graph split_long_scans(const Graph& graph);

}  // namespace fusile::passes
