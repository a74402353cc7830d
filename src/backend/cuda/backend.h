// The CUDA back end. The driver and NVRTC are loaded when one of these functions is first called.
#pragma once

#include <memory>
#include <vector>

#include "fusile/info.h"
#include "runtime/backend.h"

namespace fusile::cuda {

/// Throws, naming the cause, if the driver, the device or NVRTC is missing or too old.
std::shared_ptr<const Backend> make_backend(int ordinal);

/// An entry for each GPU or, if there is none, one that says why. Never throws.
std::vector<DeviceInfo> devices();

}  // namespace fusile::cuda
