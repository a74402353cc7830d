// Shares out the stores of a nest that is no chain, scan, sort or transform. Stores of different shapes get blocks of
// their own: computing a shared term twice costs less than idle threads.
#pragma once

#include <map>
#include <vector>

#include "backend/gpu/task.h"

namespace fusile {

/// Positions in `Nest::stores`.
struct StoreGroups {
  /// By the stage in whose tiles they are written. A product of another stage is then a serial loop.
  std::map<const Stage*, std::vector<int>> tiled;
  /// Those that the teams which reduce the rows write.
  std::vector<int> reduced;
  /// The others, by their axes.
  std::map<IndexSet, std::vector<int>> mapped;
};

StoreGroups group_stores(const Task& task);

}  // namespace fusile
