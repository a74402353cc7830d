// The steps of a walk, for the schedules that only CUDA has.
#pragma once

#include "backend/cuda/schedule.h"
#include "backend/gpu/steps.h"

namespace fusile::cuda {

/// The element type of what `read_lanes` gives.
inline DType lane_type(const Term& load) { return dialect().lane_type(load.dtype); }

}  // namespace fusile::cuda
