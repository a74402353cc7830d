// The sparse matrices of the public graph builder.
#include "ops/sparse.h"
#include "frontend/builder/graph_builder.h"
#include "frontend/kinds.h"

namespace fusile {

using In = const BuilderCall&;

SparseMatrix::SparseMatrix(bool is_compressed, Value rows, Value columns, Value values, Size height, Size width)
    : is_compressed_(is_compressed),
      rows_(std::move(rows)),
      columns_(std::move(columns)),
      values_(std::move(values)),
      height_(std::move(height)),
      width_(std::move(width)) {
  BuilderCall::run(is_compressed ? "csr" : "coo", values_, [&](In in) {
    ops::check_parts({in(rows_), in(columns_), in(values_), in(height_), in(width_), is_compressed_});
    return in(values_);
  });
}

SparseMatrix SparseMatrix::csr(const Value& offsets, const Value& columns, const Value& values, const Size& height,
                               const Size& width) {
  return {true, offsets, columns, values, height, width};
}

SparseMatrix SparseMatrix::coo(const Value& rows, const Value& columns, const Value& values, const Size& height,
                               const Size& width) {
  return {false, rows, columns, values, height, width};
}

Value SparseMatrix::matmul(const Value& dense, Aggregation aggregation) const {
  return BuilderCall::run("sparse_matmul", dense, [&](In in) {
    return ops::sparse_matmul({in(rows_), in(columns_), in(values_), in(height_), in(width_), is_compressed_},
                              in(dense), reducer_of(aggregation));
  });
}

}  // namespace fusile
