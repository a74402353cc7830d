// A map whose stores are contiguous along some axes, and some of its loads along another. A thread reads a few vectors
// along the one and writes a few along the other, and the threads of a warp form a tile, so that both use whole
// sectors.
#pragma once

#include "backend/gpu/part.h"
#include "backend/gpu/walk.h"

namespace fusile {

/// For the stores of `work`, over `axes`. Nothing if they need no transposing, or if the cache makes up for it.
std::optional<Schedule> schedule_transposing_map(const Task& task, IndexSet axes, const Work& work);

}  // namespace fusile
