// A chain's tiles as the fragments of the tensor cores.
#pragma once

#include "backend/gpu/chains/intrinsics.h"

namespace fusile::cuda {

std::vector<ChainTiling> chain_tilings(const Task& task, const Chain& chain);

}  // namespace fusile::cuda
