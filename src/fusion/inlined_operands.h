// What would cost more to store than any estimate can tell, because a kernel that computes it skips most of it.
#pragma once

#include <vector>

#include "graph/graph.h"

namespace fusile {

/// Marks what each reader computes for itself:
///
/// - Masks that compare positions with each other or with a few integers, as `start[query] <= key` does. A kernel can
///   tell from them which tiles to leave out.
/// - Gathers of whole rows for the right operand of a batch of products with few rows, as from a paged KV cache. Each
///   element is read once, or not at all.
/// - A saved tensor less its saved mean, and that times its saved scale, in the gradient of a norm. Its sums may then
///   join a product before the kernel that needs them.
std::vector<bool> find_inlined_operands(const Graph& graph);

}  // namespace fusile
