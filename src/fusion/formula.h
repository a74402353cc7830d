// Writes out one element of a graph node as terms, following operands through the group until it meets stored tensors.
#pragma once

#include <map>
#include <span>
#include <unordered_map>
#include <vector>

#include "fusion/placement.h"
#include "fusion/view_indices.h"
#include "nest/nest_builder.h"
#include "target/target.h"

namespace fusile {

class Formula {
 public:
  /// `members`, ascending, are computed; so are inlined nodes. All others are loaded. `stored` ascends too.
  Formula(const Graph& graph, std::span<const Placement> placements, std::span<const NodeId> members,
          std::span<const NodeId> stored, const Target& target)
      : graph_(graph), placements_(placements), members_(members), stored_(stored), target_(target) {}

  /// New axes for the elements of `shape`, numbered in `order`.
  Index add_output_axes(const Shape& shape, std::span<const int> order);

  /// The element in the node's own type, as it would be stored.
  TermId stored_element(NodeId node, const Index& index);

  /// The element of its first operand that the update `node` replaces with the one at `index` of its second.
  Index destination(NodeId node, const Index& index);

  /// The indices at which `node` has been computed or loaded for every point, that is, under no guard.
  [[nodiscard]] std::vector<Index> uses_of(NodeId node) const;

  [[nodiscard]] bool is_computed(NodeId node) const;
  [[nodiscard]] IndexSet output_axes() const { return output_axes_; }
  [[nodiscard]] Nest& nest() { return terms_.nest(); }

 private:
  /// Under a guard, the index is only within the shape where the guard holds, and only there does the value matter.
  struct Access {
    Index index;
    TermId guard = kNoTerm;
  };
  using AccessId = int;

  AccessId intern(Index index, TermId guard);
  [[nodiscard]] bool is_seen_rounded(NodeId id) const;
  /// In the type that arithmetic on the node is done in.
  TermId element(NodeId id, AccessId access);
  TermId compute(NodeId id, AccessId access);

  TermId load(NodeId id, const Access& access);
  TermId listed_size(const Node& node, const Access& access);
  TermId elementwise(const Node& node, AccessId access);
  TermId view(const Node& node, const Access& access);
  TermId concat(const Node& node, const Access& access);
  TermId gather(NodeId id, AccessId access);
  TermId reduce(const Node& node, const Access& access);
  TermId bin(NodeId id, const Access& access);
  TermId transform(NodeId id, Index row);
  TermId segment(NodeId id, const Access& access);
  TermId search(const Node& node, const Access& access);
  TermId dot(const Node& node, const Access& access);
  TermId grouped_dot(NodeId id, const Access& access);
  TermId grouped_outer(NodeId id, const Access& access);
  TermId convolution(const Node& node, const Access& access);

  /// The element of the data that a Gather reads, or a Scatter writes.
  Index selected(NodeId id, AccessId access);
  Expr checked_position(NodeId gather, TermId index, const Expr& extent, TermId guard);
  /// An element of the vector `offsets`, which must lie from `least` to `most`, or else `culprit` fails.
  TermId checked_offset(NodeId culprit, NodeId offsets, const Expr& position, TermId least, const Expr& most);
  /// Of the GroupedDot `id`, without its row.
  Ragged bounds_of_group(NodeId id, const Expr& group);
  /// The axis of the groups of the GroupedDot `id`. The first call makes the nest ragged.
  Expr group_axis(NodeId id, const Expr& row);

  /// The axes of a new loop.
  struct Loop {
    Index index;
    IndexSet axes = 0;
  };
  Loop open_loop(const Shape& extents, const Access& around, TermKind kind, IndexSet visited = 0);
  /// Those along which the node has been computed or, failing that, what it is directly made from.
  [[nodiscard]] IndexSet axes_that_visited(NodeId id) const;
  /// A Contract term that is not yet added, or the literal zero.
  Term product_of(const Node& node, const Loop& loop, Index left, Index right, TermId guard);

  const Graph& graph_;
  std::span<const Placement> placements_;
  std::span<const NodeId> members_;
  std::span<const NodeId> stored_;
  const Target& target_;

  NestBuilder terms_;
  std::vector<Access> accesses_;
  std::unordered_multimap<std::uint64_t, AccessId> accesses_by_hash_;
  std::map<std::pair<NodeId, AccessId>, TermId> elements_;
  /// By node and row.
  std::map<std::pair<NodeId, AccessId>, TermId> transforms_;
  /// By the node of their offsets, and the row.
  std::map<std::pair<NodeId, AccessId>, Expr> groups_;
  IndexSet output_axes_ = 0;
  IndexSet loop_axes_ = 0;
  IndexSet enclosing_axes_ = 0;
};

}  // namespace fusile
