#pragma once

#include "nest/loop_work.h"

namespace fusile {

/// Numbers the axes from the outermost in memory to the innermost, drops unused ones, and joins neighbours that every
/// access treats as one, such as the batch and the length of a projection. The result has no stages.
Nest order_and_join_axes(const Nest& nest, const Setting& setting);

}  // namespace fusile
