// Rows of uneven length, and sparse matrices.
#pragma once

#include <optional>

#include "ops/value.h"

namespace fusile::ops {

/// Combines the runs of `x` along `axis` that lie between neighbouring `offsets`.
Value reduce_segments(Value x, Value offsets, Reducer reducer, i64 axis);

/// A vector for each of the row, the column and the value of the entries. With `is_compressed`, the entries are in the
/// order of their rows, and `rows` holds where each row starts and the last ends.
struct SparseMatrix {
  Value rows;
  Value columns;
  Value values;
  Expr height;
  Expr width;
  bool is_compressed = false;
};

/// Throws if the parts do not fit each other.
void check_parts(const SparseMatrix& matrix);

/// Each entry scales its row of `dense`, a vector or a stack of matrices, and the entries of a row are combined.
/// Without a reducer they are averaged. A row without entries gives 0.
Value sparse_matmul(const SparseMatrix& matrix, Value dense, std::optional<Reducer> reducer);

}  // namespace fusile::ops
