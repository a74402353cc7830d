// The transforms, on functions that have been traced. Each becomes one operation, whose rule works on primitives.
// Branches and loops have no primitives, so a function with those is taken an operation at a time.
#pragma once

#include <vector>

#include "frontend/tensor/tracing.h"

namespace fusile::lazy {

/// Of a function's variables or arguments. Absent for one that does not vary.
using Changes = std::vector<std::optional<Tensor>>;

/// The function's results, and then the gradient for each argument at `by`. A result may lack a cotangent.
Tensors pull_back(const std::shared_ptr<const Function>& function, const Tensors& arguments,
                  const std::vector<std::size_t>& by, const Changes& cotangents);

/// The function's results, and then their tangents.
Tensors push_forward(const std::shared_ptr<const Function>& function, const Tensors& arguments,
                     const Changes& tangents);

/// The results for a batch. An argument that is batched has a further first axis, as all results have.
Tensors vectorize(const std::shared_ptr<const Function>& function, const Tensors& arguments, i64 count);

}  // namespace fusile::lazy
