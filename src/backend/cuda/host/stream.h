#pragma once

#include <memory>

#include "backend/cuda/host/strided_copy.h"
#include "runtime/backend.h"

namespace fusile::cuda {

/// `strided_copy` must outlive it.
std::unique_ptr<Stream> make_stream(SharedContext context, const StridedCopy& strided_copy);

}  // namespace fusile::cuda
