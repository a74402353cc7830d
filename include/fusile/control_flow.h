// Branches, loops and sizes that depend on data, for a GraphBuilder. docs/control-flow.md has the details.
#pragma once

#include <cstdint>
#include <functional>
#include <vector>

#include "fusile/graph.h"

namespace fusile {

using Values = std::vector<Value>;

// The functions that these take add to the same graph. They may read any value from around them, and their own values
// leave only as their results. A condition is one bool.

/// Both functions give as many values, of the same types and ranks. A size in which they differ is known in the run.
FUSILE_API Values cond(const Value& condition, const std::function<Values()>& if_true,
                       const std::function<Values()>& if_false);

// A loop's body gives the carried values for the next trip, and then any further values, which are stacked along a new
// first axis. The loop gives the last carried values, and then the stacks. If a carried value changes its shape, the
// body is called again, with sizes that stand for any trip.

using LoopBody = std::function<Values(const Values& arguments)>;

/// Both functions take the carried values.
FUSILE_API Values while_loop(const std::function<Value(const Values&)>& condition, const LoopBody& body,
                             const Values& initial);
/// `count` is a size or an integer scalar. The body takes the trip's number, an int64, and then the carried values.
FUSILE_API Values for_loop(const Operand& count, const LoopBody& body, const Values& initial);
/// The body takes the carried values, and then one row of each scanned value.
FUSILE_API Values scan(const LoopBody& body, const Values& initial, const Values& scanned);

/// The one integer in `x`. A run in which it is negative fails.
FUSILE_API Size as_size(const Value& x);
/// int64 [count, rank]: the coordinates of the elements that are not zero, in row-major order.
FUSILE_API Value argwhere(const Value& x);
/// The slices along `axis` at which the bool vector `mask` is true.
FUSILE_API Value compress(const Value& x, const Value& mask, std::int64_t axis);

}  // namespace fusile
