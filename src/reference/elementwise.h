#pragma once

#include "graph/primitives.h"
#include "reference/tensor.h"

namespace fusile::reference {

/// Any elementwise primitive, giving elements of `dtype`. Only a cast rounds floats.
Tensor elementwise(Op op, Operands operands, DType dtype);

}  // namespace fusile::reference
