#pragma once

#include "backend/webgpu/host/array_copy.h"

namespace fusile::webgpu {

/// All streams of a device share its one queue. A stream records commands until it is synchronized.
std::unique_ptr<Stream> make_stream(const Gpu& gpu, const ArrayCopy& array_copy);

}  // namespace fusile::webgpu
