// Dense and sparse products, and Fourier transforms, of tensors.
#include "frontend/kinds.h"
#include "frontend/tensor/arguments.h"
#include "frontend/tensor/function.h"
#include "frontend/tensor/promotion.h"
#include "ops/ops.h"
#include "ops/sparse.h"

namespace fusile {
namespace {

using lazy::Role;
using lazy::RuleCall;

/// Integers are transformed in float64, as in NumPy.
Tensor transform(std::string_view name, const Tensor& x, std::optional<i64> n, i64 axis, lazy::Rule rule) {
  return lazy::enqueue({.name = name,
                        .role = Role::Tiled,
                        .fixed = {axis},
                        .sizes = lazy::as_extents(n ? Extents{*n} : Extents(), name)},
                       {is_float(part_type(x.dtype())) ? x : astype(x, DType::Float64)}, rule);
}

Expr points(const RuleCall& in) { return in.sizes.empty() ? in[0].size(in.integer(0)) : in.sizes[0]; }

ops::SparseMatrix matrix_of(const RuleCall& in) {
  return {in[0], in[1], in[2], in.sizes[0], in.sizes[1], in.integer(0) != 0};
}

}  // namespace

Tensor matmul(const Tensor& a, const Tensor& b) {
  if (a.dtype() == DType::Bool && b.dtype() == DType::Bool) return matmul(astype(a, DType::Int64), b) != 0;
  return lazy::enqueue({.name = "matmul", .role = Role::Tiled}, lazy::promoted({a, b}),
                       [](const RuleCall& in) { return matmul(in[0], in[1]); });
}

Tensor dot(const Tensor& a, const Tensor& b) {
  if (a.ndim() == 0 || b.ndim() == 0) return a * b;
  if (b.ndim() <= 2) return matmul(a, b);
  // Every row of `a` meets every matrix of `b`.
  return squeeze(matmul(expand_dims(a, ops::axis_range(a.ndim() - 1, a.ndim() + b.ndim() - 2)), b), -2);
}

Tensor outer(const Tensor& a, const Tensor& b) { return expand_dims(ravel(a), {1}) * ravel(b); }

Tensor einsum(std::string_view equation, const Tensors& operands) {
  if (operands.empty()) fail("einsum: there are no operands");
  return lazy::enqueue({.name = "einsum", .role = Role::Tiled, .fixed = {equation.begin(), equation.end()}},
                       lazy::promoted(operands), [](const RuleCall& in) {
                         return ops::einsum(std::string(in.operation.fixed.begin(), in.operation.fixed.end()),
                                            in.operands);
                       });
}

Tensor fft(const Tensor& z, std::optional<i64> n, i64 axis) {
  return transform("fft", z, n, axis,
                   [](const RuleCall& in) { return join_parts(ops::fft(parts_of(in[0]), points(in), in.integer(0))); });
}

Tensor ifft(const Tensor& z, std::optional<i64> n, i64 axis) {
  return transform("ifft", z, n, axis, [](const RuleCall& in) {
    return join_parts(ops::ifft(parts_of(in[0]), points(in), in.integer(0)));
  });
}

Tensor rfft(const Tensor& x, std::optional<i64> n, i64 axis) {
  return transform("rfft", x, n, axis,
                   [](const RuleCall& in) { return join_parts(ops::rfft(in[0], points(in), in.integer(0))); });
}

Tensor irfft(const Tensor& z, std::optional<i64> n, i64 axis) {
  return transform("irfft", z, n, axis, [](const RuleCall& in) {
    return ops::irfft(parts_of(in[0]), in.sizes.empty() ? 2 * (points(in) - 1) : points(in), in.integer(0));
  });
}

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
