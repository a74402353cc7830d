#pragma once

#include <span>

#include "compile/folds.h"
#include "fusile/report.h"

namespace fusile {

/// Adds an entry for each launch of a fold, which is a node of `graph`.
void add_fold(Report& report, const PlannedFold& fold, const Graph& graph, const Backend& backend,
              std::span<const i64> sizes);

}  // namespace fusile
