// What every transform does with values and their nodes.
#pragma once

#include <string_view>

#include "autodiff/derivatives.h"
#include "ops/views.h"

namespace fusile::autodiff {

/// Throws unless each of `seeds` has the type of its value. `what` names a seed.
void check_seeds(const Values& values, const Values& seeds, std::string_view what);

/// The node with other operands.
Value with_operands(Node node, const Values& operands);
Values operands_of(Value x);

}  // namespace fusile::autodiff
