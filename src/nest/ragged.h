// What a nest with a ragged batch may hold, and how its rows are cut into tiles.
#pragma once

#include <optional>

#include "nest/nest.h"
#include "nest/refusal.h"
#include "target/target.h"

namespace fusile {

/// Makes the rows of a ragged nest one axis, where a consumer has reshaped them into several.
Nest join_ragged_rows(Nest nest);

/// As `assign_roles`. It adds the batch to the axes of each store that needs a product.
std::optional<Refusal> assign_ragged_roles(Nest& nest, const Target& target);

/// Enough tiles of `height` rows for all groups, whatever their bounds.
Expr most_ragged_tiles(const Nest& nest, i64 height);

}  // namespace fusile
