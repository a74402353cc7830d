// A backward pass starts with all that was saved, and ends with all the gradients. A large gradient that comes early,
// such as that of a vocabulary, would be held beside all of the first.
#pragma once

#include <set>
#include <vector>

#include "fusion/group_graph.h"

namespace fusile {

struct Postponement {
  /// Of all the groups.
  std::vector<GroupId> order;
  std::set<GroupId> postponed;
};

/// A group that only writes large outputs waits until enough of the inputs at these positions have been freed.
Postponement postpone_large_outputs(const GroupGraph& groups, const PlanningContext& context,
                                    const std::set<int>& freed_inputs);

}  // namespace fusile
