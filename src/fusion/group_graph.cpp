#include "fusion/group_graph.h"

#include <algorithm>
#include <iterator>
#include <utility>

namespace fusile {
namespace {

// A value that the backward pass reads is as far from its reader as the graph is long.
constexpr i64 kMostStepsOfSearch = 1024;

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

std::vector<GroupId> GroupGraph::consumers(GroupId id, std::size_t most) const {
  std::vector<GroupId> found;
  for (const NodeId output : (*this)[id].outputs) {
    std::copy_n(readers_[output].begin(), std::min(readers_[output].size(), most), std::back_inserter(found));
  }
  found = sorted_once(std::move(found));
  found.resize(std::min(found.size(), most));
  return found;
}

template <typename Predicate>
bool GroupGraph::all_neighbours(GroupId id, Direction direction, const Predicate& holds) const {
  const Group& group = (*this)[id];
  const bool is_later = direction == Direction::Later;
  const auto passes = [&](GroupId other) { return other < 0 || other == id || holds(other); };
  const auto writer_passes = [&](NodeId input) { return passes(is_later ? overwriters_[input] : writers_[input]); };
  const auto readers_pass = [&](NodeId node) { return std::ranges::all_of(readers_[node], passes); };
  return std::ranges::all_of(group.inputs, writer_passes) &&
         std::ranges::all_of(is_later ? group.outputs : group.overwritten, readers_pass);
}

std::vector<GroupId> GroupGraph::predecessors(GroupId id) const {
  std::vector<GroupId> found;
  all_neighbours(id, Direction::Earlier, [&](GroupId other) {
    found.push_back(other);
    return true;
  });
  return sorted_once(std::move(found));
}

GroupGraph::Reach GroupGraph::reach_between(std::span<const GroupId> parts, Direction direction) {
  const auto position_of = [&](GroupId id) { return entries_[id].position; };
  const auto ends = std::ranges::minmax(parts, {}, position_of);
  const auto is_part = [&](GroupId id) { return std::ranges::find(parts, id) != parts.end(); };
  const i64 last_step = steps_ + kMostStepsOfSearch;
  ++searches_;
  Reach reach;
  // Nothing between the ends comes before the first, or after the last.
  std::vector<GroupId> pending;
  std::ranges::remove_copy(parts, std::back_inserter(pending), direction == Direction::Later ? ends.max : ends.min);
  for (std::size_t next = 0; next < pending.size(); ++next) {
    const GroupId from = pending[next];
    const auto follow = [&](GroupId to) {
      if (is_part(to)) {
        reach.leads_back = !is_part(from);
      } else if (position_of(to) > position_of(ends.min) && position_of(to) < position_of(ends.max) &&
                 std::exchange(entries_[to].search, searches_) != searches_) {
        reach.groups.push_back(to);
        pending.push_back(to);
      }
      return !reach.leads_back && ++steps_ < last_step;
    };
    if (!all_neighbours(from, direction, follow)) return reach;
  }
  std::ranges::sort(reach.groups, {}, position_of);
  reach.is_complete = true;
  return reach;
}

std::optional<GroupGraph::Moves> GroupGraph::moves_for(std::span<const GroupId> parts) {
  Reach after = reach_between(parts, Direction::Later);
  if (after.leads_back) return std::nullopt;
  Reach before = reach_between(parts, Direction::Earlier);
  if (before.is_complete && after.is_complete) return Moves{std::move(before.groups), std::move(after.groups)};
  const auto ends = std::ranges::minmax(parts, {}, [&](GroupId id) { return entries_[id].position; });
  if (after.is_complete && after.groups.empty()) return Moves{.position = entries_[ends.max].position};
  if (before.is_complete && before.groups.empty()) return Moves{.position = entries_[ends.min].position};
  return std::nullopt;
}

bool GroupGraph::can_merge(std::span<const GroupId> parts) { return moves_for(parts).has_value(); }

bool GroupGraph::can_copy(GroupId producer) const {
  int last = 0;
  for (const GroupId consumer : consumers(producer)) last = std::max(last, entries_[consumer].position);
  return std::ranges::all_of((*this)[producer].inputs, [&](NodeId input) {
    return overwriters_[input] < 0 || entries_[overwriters_[input]].position >= last;
  });
}

GroupId GroupGraph::merge(std::span<const GroupId> parts, Group merged) {
  // Only the groups connected to the parts must move: those that feed them before, those that they feed after.
  const auto [before, after, position] = moves_for(parts).value();
  std::vector<int> positions;
  for (const std::span<const GroupId> ids :
       {std::span<const GroupId>(before), parts, std::span<const GroupId>(after)}) {
    for (const GroupId id : ids) positions.push_back(entries_[id].position);
  }
  std::ranges::sort(positions);
  for (std::size_t i = 0; i < before.size(); ++i) entries_[before[i]].position = positions[i];
  const std::size_t first_after = positions.size() - after.size();
  for (std::size_t i = 0; i < after.size(); ++i) entries_[after[i]].position = positions[first_after + i];

  for (const GroupId part : parts) remove(part);
  // As late as it can be, so that its outputs are fresh in the cache when they are read.
  return insert(std::move(merged), position.value_or(positions[first_after - 1]));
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
