// A chain's tiles as vectors of four. Between two products, values go from the registers to the workgroup's memory;
// every other operand is fetched a few steps at a time, so none has to fit.
#pragma once

#include "backend/gpu/chains/intrinsics.h"

namespace fusile::webgpu {

std::vector<ChainTiling> chain_tilings(const Task& task, const Chain& chain);

}  // namespace fusile::webgpu
