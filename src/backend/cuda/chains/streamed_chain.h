#pragma once

#include "backend/cuda/schedule.h"
#include "nest/shapes/streamed_chain.h"

namespace fusile::cuda {

/// A block for each tile of rows, whose P·V products stay in registers while the tiles of keys pass.
Part schedule_streamed_chain(const Task& task, const StreamedChain& chain);

}  // namespace fusile::cuda
