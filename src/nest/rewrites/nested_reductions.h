#pragma once

#include "nest/nest.h"

namespace fusile {

/// Makes one reduction of a sum of sums, a max of maxima and so on, where nothing else needs the inner one. That would
/// be a serial loop, and then threads can share all the axes.
Nest merge_nested_reductions(const Nest& nest);

}  // namespace fusile
