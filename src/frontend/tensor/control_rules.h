// The transforms of functions that hold branches or loops, as in derivatives.h.
#pragma once

#include "frontend/tensor/derivatives.h"

namespace fusile::lazy {

Tensors pull_back_in_steps(const Function& function, const Tensors& arguments, const std::vector<std::size_t>& by,
                           const Changes& cotangents);
Tensors push_forward_in_steps(const Function& function, const Tensors& arguments, const Changes& tangents);
Tensors vectorize_in_steps(const Function& function, const Tensors& arguments, i64 count);

}  // namespace fusile::lazy
