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

/// Whether the right operand of `product` is read from constants of static size.
bool has_constant_right(const Nest& nest, const Term& product, std::span<const Placement> placements);

/// Whether such an operand can be packed whole, at load: it is not much larger than those constants are.
bool is_packable(const Nest& nest, const Term& product, const Graph& graph, std::span<const Placement> placements);

}  // namespace fusile
