// The transpose of each primitive that is linear in an operand.
#pragma once

#include <optional>

#include "autodiff/activity.h"

namespace fusile::autodiff {

/// What the cotangent of `y` gives its operand at `position`. Absent if `y` is not linear in that.
std::optional<Value> transpose_linear(Value y, std::size_t position, Value cotangent);

/// The same for the Dot `product` with these operands. The rows of the new product come from its left operand, and
/// kernels join products by their rows, so the caller chooses the cotangent's side.
Value transpose_dot(const DotAxes& product, const Values& operands, std::size_t position, Value cotangent,
                    bool cotangent_is_left);

/// The value of the Dot, computed with the right operand on the left.
Value swapped_dot(const DotAxes& product, Value left, Value right);

}  // namespace fusile::autodiff
