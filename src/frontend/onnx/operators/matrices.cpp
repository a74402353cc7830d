// Matrix products, and determinants.
#include <algorithm>

#include "frontend/onnx/expansion.h"
#include "frontend/onnx/operators.h"
#include "ops/ops.h"

namespace fusile::onnx {
namespace {

using namespace ops;

/// Integers are scaled as real numbers, because the factor is a float.
Value scaled(Value x, double factor) {
  if (factor == 1) return x;
  return is_float(x.dtype()) ? x * factor : cast(cast(x, DType::Float64) * factor, x.dtype());
}

Value import_grouped_matmul(Call& call) {
  const Value x = call.input(0);
  const Value weights = call.flag("transB") ? move_axis(call.input(1), -1, -2) : call.input(1);
  const Value groups = call.input(2);
  if (x.rank() != 2 || weights.rank() != 3 || groups.rank() != 2 || !x.sizes().is_equal(groups.size(0), x.size(0))) {
    fail("expected [M, K], [G, K, N] and [M, S], got {}, {} and {}", x.sizes().describe(x.shape()),
         x.sizes().describe(weights.shape()), x.sizes().describe(groups.shape()));
  }
  const Shape shape{x.size(0), groups.size(1), weights.size(2)};
  Value y;
  // A few rows read only the weights that they choose. Many read all of them once, and choose among the products.
  if (x.sizes().is_at_most(product(groups.shape()), weights.size(0))) {
    y = reshape(matmul(expand_dims(x, {1, 2}), take(weights, groups, 0)), shape);
  } else {
    const Value all = dot_general(x, weights, {.left_contracted = {1}, .right_contracted = {1}});
    y = take_along_axis(all, broadcast_to(expand_dims(groups, {2}), shape), 1);
  }
  return call.optional_input(3) ? y + take(call.input(3), groups, 0) : y;
}

/// A step of Gaussian elimination, with the largest pivot. Operands: the column, the matrices, and the product so far.
Values eliminate(Graph& graph, const flow::Operands& in) {
  const Value step = *in[0];
  const Value matrix = *in[1];
  const Value row = iota(graph, {matrix.size(-1), 1});
  const auto column_of = [&](Value rows) { return take(rows, reshape(step, {1}), -1); };
  const Value chosen = reduce(where(less(row, step), -1, abs(column_of(matrix))), Reducer::ArgMax, {-2});
  Shape one_row = matrix.shape();
  one_row[one_row.size() - 2] = 1;
  const Value pivot_row = take_along_axis(matrix, broadcast_to(chosen, one_row), -2);
  const Value pivot = column_of(pivot_row);
  // The rows up to this one are not read again.
  const Value swapped = where(equal(row, chosen), take(matrix, reshape(step, {1}), -2), matrix);
  const Value factors = where(equal(pivot, 0), 0, column_of(swapped) / pivot);
  return {swapped - (factors * pivot_row), *in[2] * where(equal(chosen, step), pivot, -pivot)};
}

Variables expand_det(Expansion& node) {
  const auto begin = [](Graph& graph, const flow::Operands& in) {
    const Value x = widen(*in[0]);
    if (!graph.sizes().is_equal(x.size(-1), x.size(-2)))
      fail("expected square matrices, got {}", graph.sizes().describe(x.shape()));
    Shape ones = x.shape();
    std::fill(ones.end() - 2, ones.end(), 1);
    return Values{from_size(graph, x.size(-1)), x, broadcast_to(scalar_like(x, 1), ones)};
  };
  const Variables first = node.add({node.input(0)}, flow::Operation{begin}, 3);
  const Variable product = node.repeat({.count = first[0], .carried = {first[1], first[2]}}, eliminate).back();
  return {node.add({product, node.input(0)},
                   [](Graph&, const flow::Operands& in) { return cast(squeeze(*in[0], {-2, -1}), in[1]->dtype()); })};
}

}  // namespace

Value import_gemm(Call& call) {
  Value left = call.input(0);
  Value right = call.input(1);
  if (right.rank() != 2 || (left.rank() != 2 && call.opset() < 29)) {
    fail("expected matrices, got {} × {}", left.sizes().describe(left.shape()), left.sizes().describe(right.shape()));
  }
  if (call.flag("transA") && left.rank() > 1) left = move_axis(left, -1, -2);
  if (call.flag("transB")) right = transpose(right, {1, 0});
  const Value product = scaled(matmul(left, right), call.real("alpha", 1));
  const double beta = call.real("beta", 1);
  if (!call.optional_input(2) || beta == 0) return product;
  return product + broadcast_to(scaled(call.input(2), beta), product.shape());
}

const Operators kMatrixOperators{
    {"Det", 11, 1, 1, expand_det},
    {"Einsum", 12, 1, kAnyNumber, [](Call& call) { return einsum(call.text("equation"), call.inputs()); }},
    {"Gemm", 7, 2, 3, import_gemm},
    {"GroupedMatMul", 29, 3, 4, import_grouped_matmul},
    {"MatMul", 1, 2, 2, [](Call& call) { return matmul(call.input(0), call.input(1)); }},
};

}  // namespace fusile::onnx
