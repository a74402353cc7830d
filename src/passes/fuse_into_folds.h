#pragma once

#include "graph/graph.h"

namespace fusile::passes {

/// Moves work on whole sequences into the step of a fold, where that spares storing a sequence: the views of what it
/// scans, elementwise work that expands smaller tensors into that, and narrowing casts or short sums over the last axis
/// of a stack. So a selective scan stores nothing that has the size of its state for each step, even if it returns the
/// last one.
Graph fuse_into_folds(Graph graph);

}  // namespace fusile::passes
