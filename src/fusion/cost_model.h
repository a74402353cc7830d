// Estimates how long a kernel takes: its launch, the bytes that it moves and the instructions that it issues,
// recomputation included. The three are added, not overlapped, so that a saving in any of them counts.
#pragma once

#include <span>

#include "fusion/placement.h"
#include "nest/loop_work.h"

namespace fusile {

Estimate estimate(std::span<const Nest> nests, const Graph& graph, std::span<const Placement> placements,
                  const Setting& setting);

}  // namespace fusile
