#pragma once

#include "graph/graph.h"
#include "reference/tensor.h"

namespace fusile::reference {

/// `shape` is the result's.
Tensor fourier_transform(FftKind kind, Operands parts, const Extents& shape);

}  // namespace fusile::reference
