// Remembers the kernels that have been priced, so that a layer which repeats is worked out once.
//
// `make_group` looks at a region only: the nodes that the kernel computes, and the tensors that those read. Two regions
// whose nodes are alike, in the same order and with the same edges, give the same group but for the nodes' ids.
#pragma once

#include <cstddef>
#include <unordered_map>
#include <variant>
#include <vector>

#include "fusion/group.h"

namespace fusile {

class GroupCache {
 public:
  explicit GroupCache(const PlanningContext& context);

  /// What `make_group` gives.
  std::variant<Group, Refusal> group(const std::vector<NodeId>& nodes, std::vector<NodeId> outputs);
  /// The kernel for one node.
  Group alone(NodeId node);

  [[nodiscard]] std::size_t hits() const { return hits_; }

 private:
  using Pattern = std::vector<int>;
  struct HashOfPattern {
    std::size_t operator()(const Pattern& pattern) const;
  };

  /// Descending. Leaves each one's position in `positions_`.
  std::vector<NodeId> region_of(const std::vector<NodeId>& nodes, const std::vector<NodeId>& outputs);
  [[nodiscard]] Pattern pattern_of(const std::vector<NodeId>& region, const std::vector<NodeId>& nodes,
                                   const std::vector<NodeId>& outputs) const;
  void remember(Pattern pattern, std::variant<Group, Refusal> answer);

  const PlanningContext& context_;
  /// For each node, the first that is like it in all but its operands.
  std::vector<NodeId> models_;
  std::vector<int> positions_;
  /// Their node ids are positions in the region.
  std::unordered_map<Pattern, std::variant<Group, Refusal>, HashOfPattern> answers_;
  std::size_t bytes_ = 0;
  std::size_t hits_ = 0;
};

}  // namespace fusile
