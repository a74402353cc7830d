// Takes elementwise work and reductions through a concatenation along the reduced axis, where only its parts are read
// afterwards. A sink that is appended to attention's scores for the softmax, and sliced off again, then is one more
// term of the row max and the row sum.
#pragma once

#include <span>
#include <unordered_map>

#include "ops/value.h"

namespace fusile::ops {

class ConcatenatedRows {
 public:
  /// Finds such concatenations among `nodes`, which ascend. Each must vanish, with all that has its shape.
  ConcatenatedRows(const Graph& graph, std::span<const NodeId> nodes, std::span<const NodeId> outputs);

  [[nodiscard]] bool empty() const { return concatenations_.empty(); }
  /// Whether the node is such a concatenation, or reads its elements.
  [[nodiscard]] bool affects(NodeId id) const { return concatenations_.contains(id); }
  /// A `RewriteRule`.
  NodeId add(Graph& target, Node node, NodeId original);

 private:
  const Graph& source_;
  /// By each node that one affects.
  std::unordered_map<NodeId, NodeId> concatenations_;
  /// By the node of the target that they make up.
  std::unordered_map<NodeId, std::vector<Value>> parts_;
};

/// The outputs, computed once more in their own graph from the first such concatenation among `nodes` on. Absent if
/// there is none.
std::optional<std::vector<Value>> with_concatenations_in_parts(const std::vector<Value>& outputs,
                                                               std::span<const NodeId> nodes);

}  // namespace fusile::ops
