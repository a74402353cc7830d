// Which 16-bit floats must be rounded although a kernel could keep them in float32.
#pragma once

#include <vector>

#include "graph/graph.h"

namespace fusile {

/// For each node, whether all its readers must see it rounded to its 16-bit type, wherever it is computed:
///
/// - if a copy of it is or may be stored while something else reads it too;
/// - if it is compared, tested or made a whole number;
/// - if such a decision follows from it through elementwise work, so that fusion cannot tip the decision.
///
/// A kernel rounds what it stores itself without being told.
std::vector<bool> must_be_rounded(const Graph& graph);

}  // namespace fusile
