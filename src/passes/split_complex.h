#pragma once

#include "graph/graph.h"

namespace fusile::passes {

/// Replaces each complex value with its two parts, so that all later steps see only real numbers. A complex input or
/// output becomes a real one with a further axis of two, which is the same in memory.
Graph split_complex(const Graph& graph);
/// The same for a graph that other threads use: the result has a copy of its sizes.
Graph split_complex_privately(const Graph& graph);

}  // namespace fusile::passes
