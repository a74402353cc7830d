// How values follow a change of one of them, as far as derivatives see it. That proves that a softmax does not depend
// on the maximum that it subtracts, and is proportional to the reciprocal of its sum.
#pragma once

#include <map>
#include <optional>
#include <set>

#include "graph/graph.h"

namespace fusile::autodiff {

/// With a change of δ, the value becomes `value + shift × δ`, or `value × exp(scale × δ)`.
struct ScalingLaw {
  int shift = 0;
  int scale = 0;
  bool operator==(const ScalingLaw&) const = default;
};

/// The law of each of `nodes`, if it has one, where `root` changes by `law` and all other nodes stay as they are.
std::map<NodeId, std::optional<ScalingLaw>> follow_change(Graph& graph, const std::set<NodeId>& nodes, NodeId root,
                                                          ScalingLaw law);

}  // namespace fusile::autodiff
