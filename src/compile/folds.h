// Turns each Fold of a graph into launches: one for all its steps, or else a loop of those for one step.
#pragma once

#include <functional>

#include "fusion/planner.h"
#include "runtime/backend.h"
#include "runtime/launch_list.h"

namespace fusile {

/// One of the graphs of a fold, as if it ran alone.
struct PlannedBody {
  std::shared_ptr<const Graph> graph;
  Plan plan;
  LaunchList list;
};

struct PlannedFold {
  NodeId node = 0;
  PlannedBody start;
  PlannedBody step;
  /// Its launches follow each other. One may pack weights first. Then there is one for the rest, or else there are
  /// those of the start, those of a step, and perhaps one that copies the last states.
  std::size_t launches = 0;
  bool packs = false;
  bool is_one_launch = false;
};

/// Applies `optimize` to the graphs of each fold.
Graph optimize_folds(Graph graph, const std::function<Graph(const Graph&)>& optimize);

struct FoldPlanning {
  const Graph& graph;
  const Target& target;
  Scheduler& scheduler;
  std::function<PlannedBody(const std::shared_ptr<const Graph>&, Scheduler&)> plan;
  std::function<bool(const Kernel&)> suits_one_launch;
};

/// Replaces the launches that `lower` has left in the place of folds. Those have no nests. Their tensors are the
/// operands and then the results.
std::vector<PlannedFold> expand_folds(LaunchList& list, const FoldPlanning& planning);

}  // namespace fusile
