// The part of a report from which the graph can be drawn.
#pragma once

#include <span>

#include "fusile/report.h"
#include "fusion/planner.h"

namespace fusile {

/// Adds, to a report that lists the plan's kernels and misses, the edges within each kernel, the tensors between
/// them, and the kernels of each miss, which come last. Of a fold's kernels, the last stands for its group.
void add_graph(Report& report, const Plan& plan, std::span<const std::optional<int>> kernel_of_group,
               const Graph& graph, std::span<const i64> sizes);

}  // namespace fusile
