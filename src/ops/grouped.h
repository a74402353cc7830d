// Grouped products, as in a mixture of experts: rows that are sorted by group, and `ends`, the row at which each group
// ends.
#pragma once

#include "ops/value.h"

namespace fusile::ops {

/// [rows, depth] with [groups, depth, columns] gives [rows, columns]. The last group takes any further rows.
Value grouped_dot(Value x, Value weights, Value ends, Multiplication multiplication = Multiplication::Plain);

/// [rows, m] with [rows, n] gives [groups, m, n], each summed over the rows of its group. Here, rows after the last end
/// are in no group.
Value grouped_outer(Value left, Value right, Value ends, Multiplication multiplication = Multiplication::Plain);

/// `x`, with zeros for the rows from the last of `ends` on. Both may have a batch axis in front.
Value without_further_rows(Value x, Value ends);

/// int64: `ends` along the last axis, with -1 for one that descends or exceeds `rows`.
Value checked_ends(Value ends, const Expr& rows);

/// The same, with `rows` for the last of them.
Value closed_ends(Value ends, const Expr& rows);

}  // namespace fusile::ops
