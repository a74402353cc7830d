#pragma once

#include <span>

#include "compile/folds.h"
#include "fusile/report.h"
#include "fusion/planner.h"
#include "runtime/backend.h"
#include "runtime/launch_list.h"

namespace fusile {

/// Describes the plan for the given values of the size symbols, with an entry for each group that launches a kernel.
Report report_of(const Plan& plan, std::span<const PlannedFold> folds, std::span<const Launch> launches,
                 const Graph& graph, const Backend& backend, std::span<const i64> sizes);

/// Adds the report of launches that come later.
void append_report(Report& whole, Report part);

}  // namespace fusile
