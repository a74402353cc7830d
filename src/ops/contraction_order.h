// In which order to multiply several tensors, two at a time.
#pragma once

#include <cstdint>
#include <utility>
#include <vector>

#include "symbolic/size_env.h"

namespace fusile::ops {

/// Bit `i` stands for an axis of the size `extents[i]`.
using AxisSet = std::uint64_t;

/// Two positions in the list of operands, in ascending order. Their product replaces the first, and the second leaves.
using Pairing = std::pair<std::size_t, std::size_t>;

/// The cheapest order for a few operands, and a greedy one for more. Of equal ones, that from left to right. Where
/// sizes are open, a guard holds the variant to those for which no other order is much cheaper.
std::vector<Pairing> contraction_order(SizeEnv& sizes, const Shape& extents, const std::vector<AxisSet>& operands,
                                       AxisSet result);

}  // namespace fusile::ops
