#pragma once

#include "backend/gpu/dialect.h"

namespace fusile::cuda {

/// CUDA C++, with the types and functions of device/scalar.cuh.
const Dialect& dialect();

/// `if_true` is not evaluated where the condition is false.
std::string guarded(std::string_view condition, std::string_view if_true, std::string_view if_false);

/// The type of a buffer's elements.
std::string_view stored_type(DType dtype);

/// Such as "Vector<f32, 4>".
std::string vector_type(std::string_view element, int width);

/// `value` after the primitive Cast.
std::string cast(const std::string& value, DType from, DType to);

}  // namespace fusile::cuda
