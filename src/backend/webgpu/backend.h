#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "fusile/info.h"
#include "runtime/backend.h"

namespace fusile::webgpu {

/// The process's one back end for an adapter. Throws if wgpu-native or the adapter is missing.
std::shared_ptr<const Backend> make_backend(int ordinal);

/// One entry for each adapter, the fastest kind first; or one that says why there is none. It never throws.
std::vector<DeviceInfo> devices();

/// The first usable adapter that is no software.
std::optional<Device> best_hardware();

}  // namespace fusile::webgpu
