// The groups of a plan in the making, who reads whose outputs, and an order in which they can run: each after the
// writers of what it reads, and after the other readers of what it overwrites.
#pragma once

#include <limits>
#include <memory>
#include <optional>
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

  /// Whether no path leaves `parts` and comes back. False too if that cannot be seen, or the groups between them cannot
  /// be put in order, within a fixed number of steps.
  bool can_merge(std::span<const GroupId> parts);
  /// Whether the inputs of `producer` are still intact when each of its consumers runs.
  [[nodiscard]] bool can_copy(GroupId producer) const;

  [[nodiscard]] bool is_alive(GroupId id) const { return entries_[id].group != nullptr; }
  [[nodiscard]] const Group& operator[](GroupId id) const { return *entries_[id].group; }
  [[nodiscard]] const std::set<GroupId>& readers(NodeId node) const { return readers_[node]; }
  [[nodiscard]] std::vector<GroupId> producers(GroupId id) const;
  /// The oldest, up to `most`.
  [[nodiscard]] std::vector<GroupId> consumers(GroupId id,
                                               std::size_t most = std::numeric_limits<std::size_t>::max()) const;
  [[nodiscard]] std::vector<GroupId> predecessors(GroupId id) const;
  [[nodiscard]] std::vector<GroupId> in_order() const;

  /// The edges that searches for paths have followed so far.
  [[nodiscard]] i64 steps() const { return steps_; }

 private:
  struct Entry {
    std::unique_ptr<const Group> group;
    int position = 0;
    /// The last search that reached it.
    i64 search = 0;
  };
  enum class Direction : std::uint8_t { Earlier, Later };

  /// The other groups between the first and the last part of a merge that are connected to the parts.
  struct Reach {
    std::vector<GroupId> groups;
    bool leads_back = false;
    bool is_complete = false;
  };
  /// Those that must run before the merged group, and those that must run after it.
  struct Moves {
    std::vector<GroupId> before;
    std::vector<GroupId> after;
    /// Of the merged group, if one of the two is empty and the other too long to list. Nothing else moves then.
    std::optional<int> position;
  };

  GroupId insert(Group group, int position);
  /// Whether `holds` for each group that must run directly before, or directly after, this one.
  template <typename Predicate>
  bool all_neighbours(GroupId id, Direction direction, const Predicate& holds) const;
  Reach reach_between(std::span<const GroupId> parts, Direction direction);
  std::optional<Moves> moves_for(std::span<const GroupId> parts);

  std::vector<Entry> entries_;
  std::vector<GroupId> writers_;
  std::vector<GroupId> overwriters_;
  std::vector<std::set<GroupId>> readers_;
  int next_position_ = 0;
  i64 searches_ = 0;
  i64 steps_ = 0;
};

}  // namespace fusile
