// What keeps a fused kernel from being right, above all if it updates in place: its points run in any order, or at
// once.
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

/// Whether a kernel of these nodes, which ascend, would compute the elements among which a pool's gradient looks for
/// the extreme. It would do so for each window, and might round them differently each time. `is_compared` is by node.
bool recomputes_pooled(const PlanningContext& context, std::span<const NodeId> nodes,
                       const std::vector<bool>& is_compared);

/// Whether the group could write its output `result` over its input `old`, which no later group reads.
bool can_write_over(const Group& group, NodeId old, NodeId result);

}  // namespace fusile
