// Plans and lowers a graph within the caller's limits.
#pragma once

#include "compile/folds.h"
#include "compile/lowering.h"
#include "fusile/options.h"
#include "runtime/backend.h"

namespace fusile {

struct PlannedLaunches {
  Plan plan;
  LaunchList list;
  std::vector<PlannedFold> folds;
};

/// The fastest plan, or else a leaner one, whose working memory at `sizes` is within `Options::memory_limit`.
PlannedLaunches plan_within_limits(const Graph& graph, std::span<const i64> sizes, const Backend& backend,
                                   const Options& options);

}  // namespace fusile
