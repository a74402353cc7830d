// Which products have weights that can be laid out for them at load.
#pragma once

#include "nest/scheduler.h"

namespace fusile {

/// Whether the right operand of `product` is read from constants of static size.
bool has_constant_right(const Nest& nest, const Term& product, TensorTable tensors);

/// Whether such an operand can be packed whole, at load: it is not much larger than those constants are.
bool is_packable(const Nest& nest, const Term& product, TensorTable tensors);

}  // namespace fusile
