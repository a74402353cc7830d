// Estimates how long a kernel takes: its launch, the bytes that it moves and the instructions that it issues,
// recomputation included. The three are added, not overlapped, so that a saving in any of them counts.
#pragma once

#include <span>

#include "fusion/loop_work.h"
#include "fusion/placement.h"

namespace fusile {

struct Estimate {
  double us = 0;
  double bytes = 0;
  double flops = 0;
};

Estimate estimate(std::span<const Nest> nests, const Graph& graph, std::span<const Placement> placements,
                  const Setting& setting);

}  // namespace fusile
