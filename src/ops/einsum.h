#pragma once

#include <string_view>
#include <vector>

#include "ops/value.h"

namespace fusile::ops {

/// NumPy's einsum, with ellipses, diagonals and broadcasting. Operands are contracted in the cheapest order.
Value einsum(std::string_view equation, const std::vector<Value>& operands);

}  // namespace fusile::ops
