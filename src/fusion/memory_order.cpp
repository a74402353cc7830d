#include "fusion/memory_order.h"

#include <algorithm>
#include <map>
#include <set>

#include "fusion/objective.h"

namespace fusile {
namespace {

class Orderer {
 public:
  Orderer(const GroupGraph& groups, const PlanningContext& context)
      : groups_(groups), context_(context), old_order_(groups.in_order()) {
    for (const GroupId id : old_order_) {
      const std::vector<GroupId> predecessors = groups.predecessors(id);
      awaited_[id] = predecessors.size();
      for (const GroupId earlier : predecessors) followers_[earlier].push_back(id);
      for (const NodeId input : groups[id].inputs) ++readers_left_[input];
    }
  }

  std::vector<GroupId> run() && {
    for (const GroupId id : old_order_) {
      if (frees_memory(groups_[id])) add_with_all_that_frees(id);
    }
    for (const GroupId next : old_order_) {
      if (!done_.contains(next)) add_with_all_that_frees(next);
    }
    return std::move(order_);
  }

 private:
  /// One that reads a temporary tensor and writes next to nothing also lets the other readers free it.
  [[nodiscard]] bool frees_memory(const Group& group) const {
    double read = 0;
    double freed = 0;
    double taken = 0;
    for (const NodeId input : group.inputs) {
      read += temporary_bytes(context_, input);
      if (readers_left_.at(input) == 1) freed += temporary_bytes(context_, input);
    }
    for (const NodeId output : group.outputs) taken += temporary_bytes(context_, output);
    return freed > taken || std::max(read, kNegligibleBytes * kNegligible) > kNegligible * taken;
  }

  void add_with_all_that_frees(GroupId first) {
    std::vector pending{first};
    while (!pending.empty()) {
      const GroupId id = pending.back();
      pending.pop_back();
      if (done_.contains(id) || awaited_[id] != 0 || (id != first && !frees_memory(groups_[id]))) continue;
      done_.insert(id);
      order_.push_back(id);
      for (const NodeId input : groups_[id].inputs) {
        if (--readers_left_[input] == 1) std::ranges::copy(groups_.readers(input), std::back_inserter(pending));
      }
      for (const GroupId follower : followers_[id]) {
        if (--awaited_[follower] == 0) pending.push_back(follower);
      }
    }
  }

  // A result that is so many times smaller than what it is made from.
  static constexpr double kNegligible = 16;
  static constexpr double kNegligibleBytes = 256;

  const GroupGraph& groups_;
  const PlanningContext& context_;
  std::vector<GroupId> old_order_;
  std::map<GroupId, std::size_t> awaited_;
  std::map<GroupId, std::vector<GroupId>> followers_;
  std::map<NodeId, int> readers_left_;
  std::set<GroupId> done_;
  std::vector<GroupId> order_;
};

}  // namespace

std::vector<GroupId> order_for_memory(const GroupGraph& groups, const PlanningContext& context) {
  return Orderer(groups, context).run();
}

}  // namespace fusile
