#pragma once

#include "graph/graph.h"

namespace fusile::passes {

/// For a GPU, where each part of a concatenation is code and a parameter of one function: the time to compile that
/// grows with the square of its length. So very many parts are joined in two steps, of which the first repeats one
/// kernel.
Graph split_wide_concatenations(Graph graph);

}  // namespace fusile::passes
