#include "fusion/group_graph.h"

#include <algorithm>

namespace fusile {
namespace {

std::vector<GroupId> sorted_once(std::vector<GroupId> ids) {
  std::ranges::sort(ids);
  ids.erase(std::ranges::unique(ids).begin(), ids.end());
  return ids;
}

}  // namespace

GroupId GroupGraph::insert(Group group, int position) {
  const auto id = static_cast<GroupId>(entries_.size());
  for (const NodeId input : group.inputs) readers_[input].insert(id);
  for (const NodeId output : group.outputs) writers_[output] = id;
  for (const NodeId input : group.overwritten) overwriters_[input] = id;
  entries_.push_back({std::make_unique<const Group>(std::move(group)), position});
  return id;
}

GroupId GroupGraph::append(Group group) {
  for (const NodeId input : group.inputs) FUSILE_ASSERT(overwriters_[input] < 0);
  return insert(std::move(group), next_position_++);
}

void GroupGraph::remove(GroupId id) {
  for (const NodeId input : (*this)[id].inputs) readers_[input].erase(id);
  for (const NodeId output : (*this)[id].outputs) writers_[output] = -1;
  for (const NodeId input : (*this)[id].overwritten) overwriters_[input] = -1;
  entries_[id].group.reset();
}

void GroupGraph::reorder(std::span<const GroupId> order) {
  next_position_ = 0;
  for (const GroupId id : order) entries_[id].position = next_position_++;
}

GroupId GroupGraph::replace(GroupId old, Group group) {
  remove(old);
  return insert(std::move(group), entries_[old].position);
}

std::vector<GroupId> GroupGraph::producers(GroupId id) const {
  std::vector<GroupId> found;
  for (const NodeId input : (*this)[id].inputs) {
    if (writers_[input] >= 0) found.push_back(writers_[input]);
  }
  return sorted_once(std::move(found));
}

std::vector<GroupId> GroupGraph::consumers(GroupId id) const {
  std::vector<GroupId> found;
  for (const NodeId output : (*this)[id].outputs)
    found.insert(found.end(), readers_[output].begin(), readers_[output].end());
  return sorted_once(std::move(found));
}

std::vector<GroupId> GroupGraph::neighbours(GroupId id, Direction direction) const {
  std::vector<GroupId> found = direction == Direction::Later ? consumers(id) : producers(id);
  if (direction == Direction::Later) {
    for (const NodeId input : (*this)[id].inputs) found.push_back(overwriters_[input]);
  } else {
    for (const NodeId input : (*this)[id].overwritten) std::ranges::copy(readers_[input], std::back_inserter(found));
  }
  std::erase_if(found, [&](GroupId other) { return other < 0 || other == id; });
  return found;
}

std::optional<std::vector<GroupId>> GroupGraph::reached_between(std::span<const GroupId> parts, Direction direction) {
  const auto position_of = [&](GroupId id) { return entries_[id].position; };
  const auto [first, last] = std::ranges::minmax(parts, {}, position_of);
  const auto is_part = [&](GroupId id) { return std::ranges::find(parts, id) != parts.end(); };
  std::set<GroupId> reached;
  std::vector<GroupId> pending(parts.begin(), parts.end());
  while (!pending.empty()) {
    const GroupId from = pending.back();
    pending.pop_back();
    for (const GroupId to : neighbours(from, direction)) {
      ++steps_;
      if (is_part(to) && !is_part(from)) return std::nullopt;
      const bool is_between = position_of(to) > position_of(first) && position_of(to) < position_of(last);
      if (is_between && !is_part(to) && reached.insert(to).second) pending.push_back(to);
    }
  }
  std::vector<GroupId> ordered(reached.begin(), reached.end());
  std::ranges::sort(ordered, {}, position_of);
  return ordered;
}

bool GroupGraph::can_merge(std::span<const GroupId> parts) {
  return reached_between(parts, Direction::Later).has_value();
}

bool GroupGraph::can_copy(GroupId producer) const {
  int last = 0;
  for (const GroupId consumer : consumers(producer)) last = std::max(last, entries_[consumer].position);
  return std::ranges::all_of((*this)[producer].inputs, [&](NodeId input) {
    return overwriters_[input] < 0 || entries_[overwriters_[input]].position >= last;
  });
}

GroupId GroupGraph::merge(std::span<const GroupId> parts, Group merged) {
  // Only the groups connected to the parts must move: those that feed them before, those that they feed after.
  const auto before = reached_between(parts, Direction::Earlier);
  const auto after = reached_between(parts, Direction::Later);
  if (!before || !after) FUSILE_UNREACHABLE();
  std::vector<int> positions;
  for (const std::span<const GroupId> ids :
       {std::span<const GroupId>(*before), parts, std::span<const GroupId>(*after)}) {
    for (const GroupId id : ids) positions.push_back(entries_[id].position);
  }
  std::ranges::sort(positions);
  for (std::size_t i = 0; i < before->size(); ++i) entries_[(*before)[i]].position = positions[i];
  const std::size_t first_after = positions.size() - after->size();
  for (std::size_t i = 0; i < after->size(); ++i) entries_[(*after)[i]].position = positions[first_after + i];

  for (const GroupId part : parts) remove(part);
  // As late as it can be, so that its outputs are fresh in the cache when they are read.
  return insert(std::move(merged), positions[first_after - 1]);
}

std::vector<GroupId> GroupGraph::in_order() const {
  std::vector<GroupId> ids;
  for (GroupId id = 0; id < std::ssize(entries_); ++id) {
    if (is_alive(id)) ids.push_back(id);
  }
  std::ranges::sort(ids, {}, [&](GroupId id) { return entries_[id].position; });
  return ids;
}

}  // namespace fusile
