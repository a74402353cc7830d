// Which products have weights that can be laid out for them at load.
#pragma once

#include <span>

#include "fusion/placement.h"
#include "nest/nest.h"

namespace fusile {

/// Whether the right operand of `product` is read from constants of static size.
bool has_constant_right(const Nest& nest, const Term& product, std::span<const Placement> placements);

/// Whether such an operand can be packed whole, at load: it is not much larger than those constants are.
bool is_packable(const Nest& nest, const Term& product, const Graph& graph, std::span<const Placement> placements);

}  // namespace fusile
