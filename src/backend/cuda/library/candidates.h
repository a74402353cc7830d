#pragma once

#include <vector>

#include "backend/cuda/host/driver.h"
#include "runtime/backend.h"

namespace fusile::cuda {

/// The ways to run a kernel with its products given to cuBLASLt or cuDNN. The context of `device` must be current.
std::vector<Candidate> library_candidates(const Kernel& kernel, LibraryUse use, const Backend& backend,
                                          DeviceHandle device);

}  // namespace fusile::cuda
