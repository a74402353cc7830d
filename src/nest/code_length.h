// How much code a nest becomes, in plain terms. The time to compile it grows at least as fast.
#pragma once

#include "nest/nest.h"

namespace fusile {

i64 length_of_terms(const Nest& nest);

/// What the divisions, minima and maxima in its indices add to that.
i64 length_of_indices(const Nest& nest);

}  // namespace fusile
