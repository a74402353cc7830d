// Single elements of any computable type, and their stored form.
#pragma once

#include <cstdint>
#include <string>
#include <variant>

#include "fusile/array.h"

namespace fusile {

/// Floats are doubles. Integers and bools are int64; a uint64 keeps its bit pattern.
using Scalar = std::variant<std::int64_t, double>;

Scalar read_element(const Array& array, std::int64_t index);

/// Floats round to nearest even and integers wrap. `value` must hold the alternative that the array's type uses.
void write_element(const Array& array, std::int64_t index, Scalar value);

/// `value` after it has been stored as `dtype` and read back.
Scalar round_to(DType dtype, Scalar value);

/// A small whole number, an infinity or another literal as a value of `dtype`.
Scalar scalar_of(DType dtype, double value);

/// The extremes of a type; the infinities for floats.
Scalar lowest_of(DType dtype);
Scalar highest_of(DType dtype);

/// The shortest text that reads back as the same value.
std::string to_string(Scalar value);

}  // namespace fusile
