#pragma once

#include <memory>

#include "fusile/info.h"
#include "fusile/options.h"
#include "runtime/backend.h"

namespace fusile {

/// The back end for `options.device`; null for "reference". Throws if there is no such device, or it cannot be used.
std::shared_ptr<const Backend> open_device(const Options& options);

std::vector<DeviceInfo> list_devices();

}  // namespace fusile
