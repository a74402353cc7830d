// The schedules of nests whose rows need no tiles. Each lays some of a nest's stores, and all that they need, onto a
// range of a launch's blocks.
#pragma once

#include <vector>

#include "backend/gpu/machine.h"

namespace fusile {

/// A thread for each point of the stores' common axes, or for a few vectors of points. Loop terms are serial.
Schedule schedule_map(const Task& task, const std::vector<int>& stores);

/// A team of threads for each row, which goes through the Reduce stages that the stores need, and then writes them.
Schedule schedule_reduce(const Task& task, const std::vector<int>& stores);

/// A thread, a warp or a block for each row of a nest that scans.
Schedule schedule_scan(const Task& task);

/// For a nest that sorts.
Schedule schedule_sort(const Task& task);

/// A team of threads for each row of a nest with Fourier transforms, which goes through all of its stages.
Schedule schedule_transforms(const Task& task);

}  // namespace fusile
