// WebGPU's one main loop, that of product.h, as the schedules see it.
#pragma once

#include "backend/gpu/products/intrinsics.h"

namespace fusile::webgpu {

const ProductIntrinsics& product_intrinsics();

}  // namespace fusile::webgpu
