// What keeps a kernel that updates a tensor in place from being right. Its points run in any order, or all at once.
#pragma once

#include <optional>

#include "fusion/group.h"

namespace fusile {

/// Refuses to compute an update together with the tensor that it writes into, and an update or a scan with a reader
/// of its result.
std::optional<Refusal> hazard_among_nodes(const PlanningContext& context, const Group& group);

/// Refuses nests that read an overwritten element other than for its own new value, or whose stores cannot find their
/// place without a loop.
std::optional<Refusal> hazard_among_accesses(const Graph& graph, const Group& group);

/// Whether the group could write its output `result` over its input `old`, which no later group reads.
bool can_write_over(const Group& group, NodeId old, NodeId result);

}  // namespace fusile
