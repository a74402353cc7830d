#pragma once

#include "nest/loop_work.h"

namespace fusile {

/// Where a row stays with one worker through all its stages: the time lost because there are too few long rows to keep
/// all workers busy, or because reductions are nested and so serial. Zero for a map, for a nest with products, and
/// without `Target::longest_row`.
double idle_workers_us(const Nest& nest, const Setting& setting);

}  // namespace fusile
