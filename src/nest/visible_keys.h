#pragma once

#include "nest/loop_work.h"

namespace fusile {

/// Of attention's tiles, about how many a mask on positions, such as a causal one, leaves to be computed: at most 1.
double visible_share(const Nest& nest, const Setting& setting);

}  // namespace fusile
