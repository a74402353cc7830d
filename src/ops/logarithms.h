// Functions that are made of the natural logarithm.
#pragma once

#include "ops/value.h"

namespace fusile::ops {

/// To the base 2 or 10. That of a power of the base is a whole number, which `log(x) / log(base)` may just miss.
Value logarithm(Value x, int base);

/// `log(exp(a) + exp(b))`, without overflow.
Value log_add_exp(Value a, Value b);

}  // namespace fusile::ops
