// How far apart the elements lie that neighbouring threads read.
#pragma once

#include "backend/gpu/task.h"

namespace fusile {

/// In elements, over the first points of a walk through `axes`: rows that are read twice, as in upsampling, have no
/// steady stride. It is infinite if the walk gathers.
double mean_stride(const Task& task, const Expr& offset, std::span<const int> axes);

/// Whether threads that walk through `axes` read so many scattered elements that they need a large L1 cache, from which
/// later loads get the rest of each sector.
bool reads_scattered(const Task& task, std::span<const int> axes);

}  // namespace fusile
