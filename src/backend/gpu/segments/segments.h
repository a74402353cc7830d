// A nest with a Segment term. A block goes through its share of the rows in tiles: it combines their entries into
// shared memory, multiplies that if the nest has products, and writes the stores.
#pragma once

#include "backend/gpu/part.h"

namespace fusile {

Schedule schedule_segments(const Task& task);

}  // namespace fusile
