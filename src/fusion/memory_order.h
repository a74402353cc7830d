#pragma once

#include <vector>

#include "fusion/group_graph.h"

namespace fusile {

/// The groups in their order, but that one which frees more memory than it takes runs as soon as it can. So a weight is
/// updated when its gradient is known, and not after the whole backward pass.
std::vector<GroupId> order_for_memory(const GroupGraph& groups, const PlanningContext& context);

}  // namespace fusile
