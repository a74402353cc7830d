// Schedules the products of a nest that is no chain: as a GEMV if they have few rows, and else in tiles.
#pragma once

#include "backend/gpu/part.h"

namespace fusile {

/// The stores are those that `group_stores` gives the stage.
std::vector<Schedule> schedule_products(const Task& task, const Stage& stage, const std::vector<int>& stores);

}  // namespace fusile
