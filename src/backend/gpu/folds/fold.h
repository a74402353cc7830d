// Writes the code of a kernel with a fold, as fold_plan.h lays it out.
#pragma once

#include "backend/gpu/machine.h"

namespace fusile {

/// The kernel must have a plan.
Part write_fold(const Kernel& kernel, const Target& target, const Machine& machine);

}  // namespace fusile
