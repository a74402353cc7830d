#pragma once

#include <string>

#include "fusion/group.h"
#include "nest/kernel.h"

namespace fusile {

/// The main steps of a kernel in the field's words, such as "LayerNorm + GEMM + bias + GELU". They are read from the
/// group's terms, so it does not matter how the model spelled them. `lowered` is what the group became.
std::string description_of(const Group& group, const Kernel& lowered, const PlanningContext& context);

}  // namespace fusile
