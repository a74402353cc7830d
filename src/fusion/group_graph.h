// The groups of a plan in the making, who reads whose outputs, and an order in which they can run: each after the
// writers of what it reads, and after the other readers of what it overwrites.
#pragma once

#include <memory>
#include <set>
#include <span>
#include <vector>

#include "fusion/group.h"

namespace fusile {

/// A merged group gets a new id, so an id that is alive still means what it meant.
using GroupId = int;

class GroupGraph {
 public:
  explicit GroupGraph(NodeId node_count)
      : writers_(node_count, -1), overwriters_(node_count, -1), readers_(node_count) {}

  /// Adds a group that runs after all the others.
  GroupId append(Group group);
  /// Puts `merged` in the place of `parts`, for which `can_merge` must hold.
  GroupId merge(std::span<const GroupId> parts, Group merged);
  /// Puts `group` where `old` stood; its inputs must be written before that.
  GroupId replace(GroupId old, Group group);
  void remove(GroupId id);
  /// `order` has all the groups, each after its predecessors.
  void reorder(std::span<const GroupId> order);

  /// Whether no path leaves `parts` and comes back.
  bool can_merge(std::span<const GroupId> parts);
  /// Whether the inputs of `producer` are still intact when each of its consumers runs.
  [[nodiscard]] bool can_copy(GroupId producer) const;

  [[nodiscard]] bool is_alive(GroupId id) const { return entries_[id].group != nullptr; }
  [[nodiscard]] const Group& operator[](GroupId id) const { return *entries_[id].group; }
  [[nodiscard]] const std::set<GroupId>& readers(NodeId node) const { return readers_[node]; }
  [[nodiscard]] std::vector<GroupId> producers(GroupId id) const;
  [[nodiscard]] std::vector<GroupId> consumers(GroupId id) const;
  [[nodiscard]] std::vector<GroupId> predecessors(GroupId id) const { return neighbours(id, Direction::Earlier); }
  [[nodiscard]] std::vector<GroupId> in_order() const;

  /// The groups that searches for paths have visited so far.
  [[nodiscard]] i64 steps() const { return steps_; }

 private:
  struct Entry {
    std::unique_ptr<const Group> group;
    int position = 0;
  };
  enum class Direction : std::uint8_t { Earlier, Later };

  GroupId insert(Group group, int position);
  /// The groups that must run directly before, or directly after, this one.
  [[nodiscard]] std::vector<GroupId> neighbours(GroupId id, Direction direction) const;
  /// The other groups between the first and the last of `parts` that are connected to them in `direction`, in order;
  /// absent if one of those leads back into `parts`.
  std::optional<std::vector<GroupId>> reached_between(std::span<const GroupId> parts, Direction direction);

  std::vector<Entry> entries_;
  std::vector<GroupId> writers_;
  std::vector<GroupId> overwriters_;
  std::vector<std::set<GroupId>> readers_;
  int next_position_ = 0;
  i64 steps_ = 0;
};

}  // namespace fusile
