#pragma once

#include <cstdint>

#include "graph/graph.h"

namespace fusile {

/// Of what a node does, whatever its operands are. It leaves out the lists of axes and steps, so compare those too.
std::uint64_t hash_of_operation(const Node& node);

}  // namespace fusile
