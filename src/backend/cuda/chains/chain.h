#pragma once

#include "backend/cuda/schedule.h"

namespace fusile::cuda {

/// For a nest of which `is_narrow_chain` holds: a few blocks keep all right operands, and stream the rows past them.
Part schedule_chain(const Task& task);

}  // namespace fusile::cuda
