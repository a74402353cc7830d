// Integers that stand for those of the host language, and whose values are not known when they are used, as the
// arguments of `jit` are not. Where the host would refuse one, or give more than 64 bits, the run fails.
#pragma once

#include <string_view>

#include "frontend/tensor/node.h"

namespace fusile::lazy {

bool is_unknown_integer(const Tensor& x);

/// The scalar `x`. A run that needs it fails unless `holds`, which `claim` puts in words.
Tensor checked(const Tensor& x, const Tensor& holds, std::string_view claim);

/// Such an integer in another integer type, which must hold it.
Tensor narrowed(const Tensor& x, DType dtype);

/// `result`, which `op` has given for these operands. It is checked if it is such an integer.
Tensor as_on_the_host(Op op, const Tensors& operands, const Tensor& result);

}  // namespace fusile::lazy
