// Grouped products, as in a mixture of experts: rows that are sorted by group, and `ends`, the row at which each group
// ends. The last group also takes any rows after its end.
#pragma once

#include "ops/value.h"

namespace fusile::ops {

/// [rows, depth] with [groups, depth, columns] gives [rows, columns].
Value grouped_dot(Value x, Value weights, Value ends, Multiplication multiplication = Multiplication::Plain);

/// Its gradient for the weights: [rows, m] with [rows, n] gives [groups, m, n], each summed over the rows of its group.
Value grouped_outer(Value left, Value right, Value ends);

/// int64: `ends` along the last axis, with `rows` for the last of them, and -1 for one that descends or exceeds `rows`.
Value closed_ends(Value ends, const Expr& rows);

}  // namespace fusile::ops
