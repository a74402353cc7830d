#pragma once

#include "backend/cuda/schedule.h"
#include "nest/shapes/softmax_chain.h"

namespace fusile::cuda {

/// A block for each tile of rows, or a cluster of blocks that share its keys.
Part schedule_attention(const Task& task, const SoftmaxChain& chain);

}  // namespace fusile::cuda
