#include "ops/sparse.h"

#include "ops/elementwise.h"
#include "ops/indexing.h"
#include "ops/updates.h"

namespace fusile::ops {
namespace {

Value combine_rows(const SparseMatrix& matrix, Value entries, Reducer reducer, int axis) {
  if (matrix.is_compressed) return reduce_segments(entries, matrix.rows, reducer, axis);
  Shape shape = entries.shape();
  shape[axis] = matrix.height;
  const Value identity = scalar(*entries.graph, entries.dtype(), identity_of(reducer, entries.dtype()));
  return put(broadcast_to(identity, shape), from_start(matrix.rows, matrix.height), entries, axis, reducer);
}

Value row_lengths(const SparseMatrix& matrix) {
  if (!matrix.is_compressed) {
    return combine_rows(matrix, broadcast_to(from_size(*matrix.rows.graph, 1), matrix.rows.shape()), Reducer::Sum, 0);
  }
  const Value offsets = cast(matrix.rows, DType::Int64);
  return narrow(offsets, 0, 1, matrix.height) - narrow(offsets, 0, 0, matrix.height);
}

}  // namespace

Value reduce_segments(Value x, Value offsets, Reducer reducer, i64 axis) {
  const Reduction reduction{reducer, {normalize_axis(axis, x.rank())}};
  return emit(*x.graph, {.op = Op::Segment, .operands = {x.id, offsets.id}, .attributes = reduction});
}

void check_parts(const SparseMatrix& matrix) {
  SizeEnv& sizes = matrix.values.sizes();
  if (matrix.values.rank() != 1) fail("the values must be a vector, got {}", sizes.describe(matrix.values.shape()));
  if (!sizes.may_be_at_most(0, min(matrix.height, matrix.width))) {
    fail("the shape {} has a negative size", sizes.describe(Shape{matrix.height, matrix.width}));
  }
  const auto check = [&](std::string_view what, Value indices, const Expr& count) {
    if (!is_integer(indices.dtype()) || !sizes.is_equal(indices.shape(), Shape{count})) {
      fail("the {} must be a vector of {} integers, got {} {}", what, sizes.describe(count), name_of(indices.dtype()),
           sizes.describe(indices.shape()));
    }
  };
  const Expr entries = matrix.values.size(0);
  check(matrix.is_compressed ? "offsets" : "rows", matrix.rows, matrix.is_compressed ? matrix.height + 1 : entries);
  check("columns", matrix.columns, entries);
}

Value sparse_matmul(const SparseMatrix& matrix, Value dense, std::optional<Reducer> reducer) {
  SizeEnv& sizes = dense.sizes();
  const int axis = std::max(dense.rank() - 2, 0);
  if (dense.rank() == 0 || !sizes.is_equal(matrix.width, dense.size(axis))) {
    fail("inner dimensions differ: {} × {}", sizes.describe(Shape{matrix.height, matrix.width}),
         sizes.describe(dense.shape()));
  }
  const Value entries =
      take(dense, from_start(matrix.columns, matrix.width), axis) * align_at(matrix.values, axis, dense.rank());
  const Value combined = combine_rows(matrix, entries, reducer.value_or(Reducer::Sum), axis);
  if (reducer == Reducer::Sum) return combined;
  const Value lengths = align_at(row_lengths(matrix), axis, dense.rank());
  if (reducer) return where(equal(lengths, 0), 0, combined);
  const Value total = is_float(dense.dtype()) ? widen(combined) : cast(combined, DType::Int64);
  return cast(total / cast(maximum(lengths, 1), total.dtype()), dense.dtype());
}

}  // namespace fusile::ops
