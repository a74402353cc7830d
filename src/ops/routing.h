// Sends rows to groups and back, as a mixture of experts does with its tokens. Keys are vectors of integers.
#pragma once

#include <optional>

#include "ops/value.h"

namespace fusile::ops {

/// Up to so many values, keys are counted by comparing them with each: one reduction, where a sort takes several
/// launches and a scatter cannot do without one.
inline constexpr i64 kMostComparedValues = 512;

/// int64 in [0, extent): the indices, counted from the start. One that is out of range makes the run fail.
Value checked_indices(Value indices, const Expr& extent);

enum class Tally : std::uint8_t { Equal, UpTo };
/// For each value in [0, extent): the sum of the `weights` of the keys that equal it, or that do not exceed it.
Value tally(Value keys, Value weights, const Expr& extent, Tally which);

/// The inverse of `order`, which sorts `keys`. Absent if the keys may need more than 32 bits.
std::optional<Value> inverse_order(Value keys, Value order);

struct Routing {
  Routing(Value groups_of_rows, const Expr& groups);

  /// For each place: the row that goes there, and its group.
  Value order;
  Value group;
  /// For each row, its place.
  Value inverse;
  /// As `grouped_dot` takes them.
  Value ends;
};

}  // namespace fusile::ops
