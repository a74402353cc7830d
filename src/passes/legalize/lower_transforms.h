#pragma once

#include "graph/graph.h"
#include "target/target.h"

namespace fusile::passes {

/// Writes every Fourier transform with the only ones that kernels have: complex, of a fixed power of two, and short
/// enough to stay on chip. A length that is not fixed is guarded to lie between two neighbouring powers of two.
Graph lower_transforms(const Graph& graph, const Target& target);

}  // namespace fusile::passes
