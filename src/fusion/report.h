#pragma once

#include <set>
#include <span>

#include "fusile/report.h"
#include "fusion/planner.h"

namespace fusile {

/// Describes the plan for the given values of the size symbols, with an entry for each group that launches a kernel.
Report report_of(const Plan& plan, const Graph& graph, const Target& target, std::span<const i64> sizes);

/// The group's nodes, and the views between them.
std::set<NodeId> named_nodes(const Group& group, const Graph& graph, std::span<const Placement> placements);

/// The model's names for those, in order, each once.
std::vector<std::string> node_names(const Group& group, const Graph& graph, std::span<const Placement> placements);

}  // namespace fusile
