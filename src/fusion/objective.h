// What the planner minimises: the time of the kernels, and the memory that they take, at a price in time.
#pragma once

#include "fusion/group.h"

namespace fusile {

/// All its costs are in microseconds.
class Objective {
 public:
  /// A `lean` one sets the price of memory so high that time only breaks ties.
  Objective(const PlanningContext& context, bool lean);

  /// Of the tensors that the kernel stores.
  [[nodiscard]] double cost_of_storing(const Group& group) const;

  /// The further price of the tensors that `merged` spares, where they only went from one map or pass to the next.
  [[nodiscard]] double cost_of_relays(std::span<const Group* const> parts, const Group& merged) const;

  /// What it costs that independent kernels wait for each other in `merged`, which holds all their tensors at once.
  [[nodiscard]] double cost_of_waiting(std::span<const Group* const> parts, const Group& merged,
                                       bool is_backward) const;

 private:
  [[nodiscard]] double temporary_bytes(const std::vector<NodeId>& nodes) const;

  const PlanningContext& context_;
  bool is_lean_;
  /// By node, in launches.
  std::vector<double> prices_;
};

/// Of a node's result, if its life in memory depends on the plan. Inputs, outputs and constants are held in any plan,
/// and an update takes over what it overwrites.
double temporary_bytes(const PlanningContext& context, NodeId id);

}  // namespace fusile
