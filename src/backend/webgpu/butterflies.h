#pragma once

#include "backend/gpu/rows/butterflies.h"

namespace fusile::webgpu {

const Butterflies& butterflies();

}  // namespace fusile::webgpu
