#include "backend/webgpu/machine.h"

#include "backend/webgpu/butterflies.h"
#include "backend/webgpu/products/intrinsics.h"
#include "backend/webgpu/schedule.h"
#include "nest/shapes/narrow_chain.h"

namespace fusile::webgpu {

const Dialect& WebGpuMachine::dialect() const { return webgpu::dialect(); }

/// A workgroup has one size, since its further threads could not end ahead of a barrier. Unrolling repeats the source,
/// and the time to compile it.
MachineLimits WebGpuMachine::limits() const {
  return {.subgroup = abilities_.subgroup,
          .fewest_lanes = kQuad,
          .most_lanes = kQuad,
          .vector_bytes = kQuad * sizeof(i64),
          .unrolled_turns = 2,
          .has_float64 = abilities_.has_float64};
}

// Rows.

const Butterflies& WebGpuMachine::butterflies() const { return webgpu::butterflies(); }

// Products.

const ProductIntrinsics& WebGpuMachine::product_intrinsics() const { return webgpu::product_intrinsics(); }

// Chains.

std::optional<Schedule> WebGpuMachine::chain(const Task& task) const {
  if (const std::optional<SoftmaxChain> attention = find_softmax_chain(task.nest)) {
    return deferred(PartKind::Chain, [=] { return schedule_attention(task, *attention); });
  }
  if (const std::optional<StreamedChain> chain = find_streamed_chain(task.nest, task.target)) {
    return deferred(PartKind::Chain, [=] { return schedule_streamed_chain(task, *chain); });
  }
  if (!is_narrow_chain(task.nest, task.target)) return std::nullopt;
  return deferred(PartKind::Chain, [=] { return schedule_narrow_chain(task); });
}

}  // namespace fusile::webgpu
