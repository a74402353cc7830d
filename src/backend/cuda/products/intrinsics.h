// CUDA's main loops: Hopper's wgmma pipeline, and a ring that all threads fill with cp.async.
#pragma once

#include "backend/gpu/products/intrinsics.h"

namespace fusile::cuda {

const ProductIntrinsics& product_intrinsics();

/// There are none unless the GPU has wgmma and the operands are 16-bit floats.
std::vector<Tiling> pipeline_tilings(const Task& task, const Gemm& staging, int most);

std::vector<Tiling> ring_tilings(const Task& task, const Gemm& gemm, int most);
std::vector<Tiling> ring_tilings_beside_rows(const Task& task, std::span<const TermId> products);

}  // namespace fusile::cuda
