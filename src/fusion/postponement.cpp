#include "fusion/postponement.h"

#include <algorithm>
#include <map>

#include "fusion/objective.h"

namespace fusile {
namespace {

// Of the memory that any order needs. A smaller output gains too little for holding on to what it is made from.
constexpr double kLeastShare = 1.0 / 12;

class Postponer {
 public:
  Postponer(const GroupGraph& groups, const PlanningContext& context, const std::set<int>& freed_inputs)
      : groups_(groups), context_(context), old_order_(groups.in_order()) {
    const Graph& graph = context.graph;
    for (NodeId node = 0; node < graph.size(); ++node) freeable_.push_back(temporary_bytes(context, node));
    for (const int position : freed_inputs) {
      const NodeId node = graph.inputs()[position].node;
      level_ += freeable_[node] = context.tensors[node].bytes(context.setting);
    }
    double at_end = 0;
    for (const GroupId id : old_order_) {
      at_end += output_bytes(id);
      for (const GroupId earlier : groups.predecessors(id)) awaited_.insert(earlier);
      for (const NodeId input : groups[id].inputs) ++readers_left_[input];
    }
    bound_ = std::max(level_, at_end);
  }

  Postponement run() && {
    std::vector<GroupId> waiting;
    for (const GroupId id : old_order_) {
      if (!awaited_.contains(id) && output_bytes(id) >= kLeastShare * bound_ && !fits(id)) {
        waiting.push_back(id);
        result_.postponed.insert(id);
        continue;
      }
      add(id);
      for (; !waiting.empty() && fits(waiting.front()); waiting.erase(waiting.begin())) add(waiting.front());
    }
    for (const GroupId id : waiting) add(id);
    return std::move(result_);
  }

 private:
  [[nodiscard]] double output_bytes(GroupId id) const {
    double bytes = 0;
    for (const NodeId node : groups_[id].outputs) {
      const bool is_new = context_.placements[node].is_output && class_of(context_.graph[node].op) != OpClass::Update;
      if (is_new) bytes += context_.tensors[node].bytes(context_.setting);
    }
    return bytes;
  }

  [[nodiscard]] bool fits(GroupId id) const { return level_ + output_bytes(id) <= bound_; }

  void add(GroupId id) {
    result_.order.push_back(id);
    level_ += output_bytes(id);
    for (const NodeId output : groups_[id].outputs) level_ += freeable_[output];
    for (const NodeId input : groups_[id].inputs) {
      if (--readers_left_[input] == 0) level_ -= freeable_[input];
    }
    for (const NodeId old : groups_[id].overwritten) level_ += freeable_[old];
    for (const NodeId output : groups_[id].outputs) {
      const Node& node = context_.graph[output];
      if (class_of(node.op) == OpClass::Update) freeable_[output] = freeable_[node.operands.front()];
    }
  }

  const GroupGraph& groups_;
  const PlanningContext& context_;
  std::vector<GroupId> old_order_;
  /// By node, the bytes that its last reader frees.
  std::vector<double> freeable_;
  std::map<NodeId, int> readers_left_;
  std::set<GroupId> awaited_;
  double level_ = 0;
  double bound_ = 0;
  Postponement result_;
};

}  // namespace

Postponement postpone_large_outputs(const GroupGraph& groups, const PlanningContext& context,
                                    const std::set<int>& freed_inputs) {
  return Postponer(groups, context, freed_inputs).run();
}

}  // namespace fusile
