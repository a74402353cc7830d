// Checks of the plain arguments of tensor operations.
#pragma once

#include <string_view>

#include "frontend/tensor/operation.h"

namespace fusile::lazy {

/// Throws for a negative size, which `Operation::sizes` would take for a position.
Extents as_extents(Extents shape, std::string_view operation);

/// The length of Python's `range(start, stop, step)`.
i64 count_steps(i64 start, i64 stop, i64 step);

/// One integer, as a scalar.
Tensor as_key(const Tensor& key, std::string_view operation);

/// A value that is written into a tensor of the type `dtype`, and takes that type.
Tensor as_fill(const Tensor& value, DType dtype);

}  // namespace fusile::lazy
