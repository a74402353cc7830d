#pragma once

#include <set>
#include <span>
#include <string>
#include <vector>

#include "fusion/group.h"

namespace fusile {

/// The group's nodes, and the views between them.
std::set<NodeId> named_nodes(const Group& group, const Graph& graph, std::span<const Placement> placements);

/// The model's names for those, in order, each once.
std::vector<std::string> node_names(const Group& group, const Graph& graph, std::span<const Placement> placements);

}  // namespace fusile
