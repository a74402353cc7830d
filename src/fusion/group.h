// A set of nodes as one kernel.
#pragma once

#include <cstdint>
#include <variant>
#include <vector>

#include "fusion/placement.h"
#include "nest/scheduler.h"

namespace fusile {

struct Group {
  /// Ascending, and without inlined nodes, unless one is an output. A node that is stored is in one group only; any
  /// other may be computed by several.
  std::vector<NodeId> nodes;
  std::vector<NodeId> inputs;
  std::vector<NodeId> outputs;
  /// The inputs whose memory its updates take over. Every other reader of one must run first.
  std::vector<NodeId> overwritten;
  /// Empty if all the outputs are.
  std::vector<Nest> nests;
  Estimate estimate;
};

/// What stays the same while a graph is planned.
struct PlanningContext {
  const Graph& graph;
  std::span<const Placement> placements;
  TensorTable tensors;
  Setting setting;
  Scheduler& scheduler;
};

/// By node.
std::vector<TensorFacts> tensors_of(const Graph& graph, std::span<const Placement> placements);

/// The kernel that writes `outputs` and computes whichever of `nodes` they need; both ascending. A single node is
/// never refused.
std::variant<Group, Refusal> make_group(const PlanningContext& context, const std::vector<NodeId>& nodes,
                                        std::vector<NodeId> outputs);

enum class KernelKind : std::uint8_t { Map, Reduce, Scan, Sort, Fft, Contract, Chain, Segment };

/// Only a label for people: back ends schedule by stages.
KernelKind kind_of(const Group& group);
std::string_view name_of(KernelKind kind);

}  // namespace fusile
