// Work on whole sequences, as the work of one step on a slice of each.
#pragma once

#include "graph/graph.h"

namespace fusile::passes {

/// Where the steps lie in each operand. One without an axis is the same for all steps.
using OperandSteps = std::vector<std::optional<StepAxis>>;

/// Nothing unless each slice of the node along `along` comes from one slice of each operand.
std::optional<OperandSteps> steps_of_operands(const Graph& graph, const Node& node, StepAxis along);

/// The node for one such slice, on `operands` of `step`.
NodeId add_slice(Graph& step, Node node, int axis, const OperandSteps& steps, std::vector<NodeId> operands);

}  // namespace fusile::passes
