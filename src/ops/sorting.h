// Sorting and searching, for any real type. Equal elements keep their order, and a NaN is the largest value.
#pragma once

#include "ops/value.h"

namespace fusile::ops {

/// int64: the positions that put `x` in order along `axis`.
Value argsort(Value x, i64 axis, bool descending = false);

/// int64: for each of `values`, how many in the same row of `sorted`, whose last axis ascends, are less or, with
/// `right`, not greater. A vector serves all rows.
Value searchsorted(Value sorted, Value values, bool right = false);

/// Two lists are merged along the last axis, and the elements of the first go to the ascending `places`. For each of
/// the `length` places: where its element is in the first list followed by the second.
Value merge_sources(Value places, const Expr& length);

}  // namespace fusile::ops
