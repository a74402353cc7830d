// Decides which nodes become one kernel.
//
// It starts with a kernel for each node, and takes merges from a queue in the order of their gain (`objective.h`). It
// judges a merge by building the merged loop nests and pricing them, so it needs no list of patterns.
#pragma once

#include <limits>
#include <optional>
#include <set>
#include <vector>

#include "fusion/group.h"

namespace fusile {

struct Miss {
  NodeId producer;
  NodeId consumer;
  Refusal refusal;
  /// The position in `Plan::at_run` of the group that holds the consumer, which others may hold too.
  std::size_t group = 0;
};

/// A table beside the graph, which itself stays unfused.
struct Plan {
  std::vector<Placement> placements;
  std::vector<TensorFacts> tensors;
  /// The values of the size symbols that it was made for.
  std::vector<i64> typical_sizes;
  /// Each in an order in which they can run. The first compute constants, once.
  std::vector<Group> at_load;
  std::vector<Group> at_run;
  std::vector<Miss> misses;
  bool ran_out_of_budget = false;
};

/// What a caller may ask, besides what the target says.
struct PlanOptions {
  bool fuse = true;
  /// The tensors that a fused kernel may read.
  int max_inputs = std::numeric_limits<int>::max();
  /// Whether to spend any time in order to store less.
  bool lean = false;
  /// In nodes priced and groups searched. By default it is linear in the graph.
  std::optional<i64> budget;
  /// The positions of the inputs that are freed after their last use.
  std::set<int> freed_inputs;
};

/// Plans for the typical values of the graph's sizes. The plan is correct for all.
Plan plan_fusion(const Graph& graph, const Target& target, Scheduler& scheduler, const PlanOptions& options = {});

/// Whether the node has a kernel of its own when nothing is fused.
bool needs_kernel(const Node& node, const Placement& placement);

}  // namespace fusile
