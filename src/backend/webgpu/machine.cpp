#include "backend/webgpu/machine.h"

#include "backend/webgpu/butterflies.h"
#include "backend/webgpu/chains/quad_tiles.h"
#include "backend/webgpu/dialect.h"
#include "backend/webgpu/products/intrinsics.h"

namespace fusile::webgpu {

const Dialect& WebGpuMachine::dialect() const { return webgpu::dialect(); }

/// A workgroup has one size, since its further threads could not end ahead of a barrier. Turns are not unrolled:
/// that repeats the source, and the time to compile it.
MachineLimits WebGpuMachine::limits() const {
  return {.subgroup = abilities_.subgroup,
          .fewest_lanes = kQuad,
          .most_lanes = kQuad,
          .vector_bytes = kQuad * sizeof(i64),
          .has_float64 = abilities_.has_float64,
          .loop_trips = abilities_.is_software ? 65535 : 0};
}

// Rows.

const Butterflies& WebGpuMachine::butterflies() const { return webgpu::butterflies(); }

// Products.

const ProductIntrinsics& WebGpuMachine::product_intrinsics() const { return webgpu::product_intrinsics(); }

// Chains.

std::vector<ChainTiling> WebGpuMachine::chain_tilings(const Task& task, const Chain& chain) const {
  return webgpu::chain_tilings(task, chain);
}

}  // namespace fusile::webgpu
