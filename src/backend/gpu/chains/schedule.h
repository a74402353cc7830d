// Writes the passes of a chain in operations on tiles.
#pragma once

#include <optional>

#include "backend/gpu/part.h"

namespace fusile {

/// For a nest that `is_chained`. Nothing if no chain fits on chip.
std::optional<Schedule> schedule_chain(const Task& task);

}  // namespace fusile
