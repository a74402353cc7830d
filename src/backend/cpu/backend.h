// The CPU back end: explicit vector code, compiled in this process by LLVM.
#pragma once

#include <memory>

#include "fusile/info.h"
#include "runtime/backend.h"

namespace fusile::cpu {

/// `threads` is the most that a launch uses; 0, or more than there are processors, means all of them.
std::shared_ptr<const Backend> make_backend(int threads);

DeviceInfo device();

}  // namespace fusile::cpu
