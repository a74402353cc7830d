#pragma once

#include "graph/graph.h"

namespace fusile::passes {

/// Spares the copies around a fold. It reads a reshaped operand where that lies, and writes a result as its only
/// reader would reverse, transpose or reshape it.
Graph connect_folds(Graph graph);

}  // namespace fusile::passes
