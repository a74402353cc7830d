// A minimum or a maximum with a bound, as in a ReLU. It differs from one of two tensors in its derivative alone: at a
// tie, two tensors share that, and a bound takes it all.
#pragma once

#include "ops/value.h"

namespace fusile::ops {

/// `op` is Min or Max, and `bound` a scalar. `minimum` and `maximum` come here if their second operand is a number.
Value bounded(Op op, Value x, Value bound);

/// Of an operand of a Min or a Max.
bool is_bound(Value operand);

}  // namespace fusile::ops
