#include "backend/cuda/machine.h"

#include "backend/cuda/butterflies.h"
#include "backend/cuda/chains/attention.h"
#include "backend/cuda/chains/chain.h"
#include "backend/cuda/chains/streamed_chain.h"
#include "backend/cuda/products/intrinsics.h"
#include "nest/shapes/narrow_chain.h"

namespace fusile::cuda {

const Dialect& CudaMachine::dialect() const { return cuda::dialect(); }

MachineLimits CudaMachine::limits() const {
  return {.smallest_block = kWarpThreads, .largest_block = 1024, .subgroup = kWarpThreads, .unrolled_turns = 16};
}

// Rows.

const Butterflies& CudaMachine::butterflies() const { return cuda::butterflies(); }

// Products.

const ProductIntrinsics& CudaMachine::product_intrinsics() const { return cuda::product_intrinsics(); }

// Chains.

std::optional<Schedule> CudaMachine::chain(const Task& task) const {
  if (const std::optional<SoftmaxChain> attention = find_softmax_chain(task.nest)) {
    return deferred(PartKind::Chain, [=] { return schedule_attention(task, *attention); });
  }
  if (const std::optional<StreamedChain> chain = find_streamed_chain(task.nest, task.target)) {
    return deferred(PartKind::Chain, [=] { return schedule_streamed_chain(task, *chain); });
  }
  if (!is_narrow_chain(task.nest, task.target)) return std::nullopt;
  return deferred(PartKind::Chain, [=] { return schedule_chain(task); });
}

}  // namespace fusile::cuda
