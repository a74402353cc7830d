#pragma once

#include <span>

#include "fusile/report.h"
#include "fusion/planner.h"
#include "runtime/backend.h"
#include "runtime/launch_list.h"

namespace fusile {

/// Describes the plan for the given values of the size symbols, with an entry for each group that launches a kernel.
Report report_of(const Plan& plan, std::span<const Launch> launches, const Graph& graph, const Backend& backend,
                 std::span<const i64> sizes);

}  // namespace fusile
