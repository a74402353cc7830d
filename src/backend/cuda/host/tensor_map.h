#pragma once

#include <span>

#include "backend/cuda/generator.h"
#include "backend/cuda/host/driver.h"

namespace fusile::cuda {

/// The descriptor that TMA takes for `map`, over a buffer of `dtype` at `address`. A context is current.
EncodedTensorMap encode(const TensorMap& map, DType dtype, void* address, std::span<const i64> sizes);

}  // namespace fusile::cuda
