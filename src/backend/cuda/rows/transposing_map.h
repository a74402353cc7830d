// A map whose stores are contiguous along one axis, and some of its loads along another. A thread reads a few vectors
// along the one and writes a few along the other, and the threads of a warp form a tile, so that both use whole
// sectors.
#pragma once

#include "backend/cuda/walk.h"

namespace fusile::cuda {

/// For the stores of `work`, over `axes`. Nothing if they need no transposing, or if the cache makes up for it.
std::optional<Part> schedule_transposing_map(const Task& task, IndexSet axes, Work work);

}  // namespace fusile::cuda
