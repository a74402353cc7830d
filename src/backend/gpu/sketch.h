// The kernel that lowering would make of some planned nests, as far as a schedule depends on it.
#pragma once

#include "nest/kernel.h"
#include "nest/scheduler.h"

namespace fusile {

/// Its weights are read as they would be packed, but nothing packs them: it can be scheduled, and not run.
Kernel sketch_kernel(std::span<const Nest> planned, TensorTable tensors, const Setting& setting);

}  // namespace fusile
