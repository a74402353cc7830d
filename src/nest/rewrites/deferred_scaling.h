#pragma once

#include "nest/nest.h"

namespace fusile {

/// In attention, applies what scales a whole row of weights, such as the division by their sum, to P·V instead. That
/// has fewer elements, and the weights need no further pass.
Nest defer_row_scalings(const Nest& nest);

}  // namespace fusile
