// NumPy's own products, and sparse matrices of tensors.
#include "frontend/kinds.h"
#include "frontend/tensor/arguments.h"
#include "frontend/tensor/function.h"
#include "frontend/tensor/promotion.h"
#include "ops/ops.h"
#include "ops/sparse.h"

namespace fusile {
namespace {

using lazy::RuleCall;

ops::SparseMatrix matrix_of(const RuleCall& in) {
  return {in[0], in[1], in[2], in.sizes[0], in.sizes[1], in.integer(0) != 0};
}

}  // namespace

Tensor dot(const Tensor& a, const Tensor& b) {
  if (a.ndim() == 0 || b.ndim() == 0) return a * b;
  if (b.ndim() <= 2) return matmul(a, b);
  // Every row of `a` meets every matrix of `b`.
  return squeeze(matmul(expand_dims(a, ops::axis_range(a.ndim() - 1, a.ndim() + b.ndim() - 2)), b), -2);
}

Tensor outer(const Tensor& a, const Tensor& b) { return expand_dims(ravel(a), {1}) * ravel(b); }

SparseTensor::SparseTensor(bool is_compressed, Tensors parts, Extents shape)
    : is_compressed_(is_compressed), parts_(std::move(parts)), shape_(std::move(shape)) {
  const std::string_view name = is_compressed ? "csr" : "coo";
  const auto check = [](const RuleCall& in) {
    check_parts(matrix_of(in));
    return in[2];
  };
  lazy::complete({.name = name, .fixed = {i64{is_compressed}}, .sizes = lazy::as_extents(shape_, name), .rule = check},
                 parts_);
}

SparseTensor SparseTensor::csr(const Tensor& offsets, const Tensor& columns, const Tensor& values, i64 height,
                               i64 width) {
  return {true, {offsets, columns, values}, {height, width}};
}

SparseTensor SparseTensor::coo(const Tensor& rows, const Tensor& columns, const Tensor& values, i64 height, i64 width) {
  return {false, {rows, columns, values}, {height, width}};
}

Tensor SparseTensor::matmul(const Tensor& dense, Aggregation aggregation) const {
  const auto rule = [](const RuleCall& in) {
    return sparse_matmul(matrix_of(in), in[3], reducer_of(static_cast<Aggregation>(in.integer(1))));
  };
  return lazy::enqueue(
      {.name = "sparse_matmul", .fixed = {i64{is_compressed_}, static_cast<i64>(aggregation)}, .sizes = shape_},
      lazy::joined({parts_[0], parts_[1]}, lazy::promoted({parts_[2], dense})), rule);
}

}  // namespace fusile
