// Turns a plan into kernels, and the tensors that connect them.
#pragma once

#include "fusion/planner.h"
#include "runtime/launch_list.h"

namespace fusile {

LaunchList lower(const Plan& plan, const Graph& graph, const Target& target);

}  // namespace fusile
