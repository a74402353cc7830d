#pragma once

#include <span>

#include "compile/folds.h"
#include "fusile/report.h"

namespace fusile {

/// Adds an entry for each launch of a fold, which is a node of `graph`. `launches` are those of all entries.
void add_fold(Report& report, const PlannedFold& fold, std::span<const Launch> launches, const Graph& graph,
              const Backend& backend, std::span<const i64> sizes);

}  // namespace fusile
