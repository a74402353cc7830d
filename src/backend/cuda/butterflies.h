#pragma once

#include "backend/gpu/rows/butterflies.h"

namespace fusile::cuda {

const Butterflies& butterflies();

}  // namespace fusile::cuda
