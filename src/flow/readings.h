// Sizes that depend on data. The host must wait for the device to read one, so it reads as many at once as it can.
#pragma once

#include "flow/script.h"

namespace fusile::flow {

/// An operation with the role `Reading`.
Operation reading();

/// In each block, makes one statement of the readings that the same number of waits precede. What the later ones need
/// moves ahead of the first; all else keeps its order.
void merge_readings(Block& main, std::size_t variables);

}  // namespace fusile::flow
