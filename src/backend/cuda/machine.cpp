#include "backend/cuda/machine.h"

#include "backend/cuda/butterflies.h"
#include "backend/cuda/chains/attention.h"
#include "backend/cuda/chains/chain.h"
#include "backend/cuda/chains/streamed_chain.h"
#include "backend/cuda/products/matvec_plan.h"
#include "nest/shapes/matvec.h"
#include "nest/shapes/narrow_chain.h"
#include "support/error.h"

namespace fusile::cuda {

const Dialect& CudaMachine::dialect() const { return cuda::dialect(); }

MachineLimits CudaMachine::limits() const {
  return {.smallest_block = kWarpThreads, .largest_block = 1024, .subgroup = kWarpThreads, .unrolled_turns = 16};
}

// Rows.

const Butterflies& CudaMachine::butterflies() const { return cuda::butterflies(); }

// Products.

std::vector<Schedule> CudaMachine::products(const Task& task, const Stage& stage,
                                            const std::vector<int>& stores) const {
  return {deferred(PartKind::Contract, [=, &stage] {
    if (is_matvec(task.nest, task.target) && !is_faster_in_tiles(task, stage)) {
      return schedule_matvec(task, stage, stores);
    }
    FUSILE_ASSERT(!task.nest.has_stage(StageKind::Reduce));
    std::optional<Part> part = schedule_pipeline(task, stage, stores);
    return part ? *std::move(part) : schedule_contract(task, stage, stores);
  })};
}

std::optional<Schedule> CudaMachine::segments(const Task& task) const {
  return deferred(PartKind::Segment, [=] { return schedule_segments(task); });
}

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
