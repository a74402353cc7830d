// Matrix products.
#include <array>

#include "onnx/operators.h"
#include "ops/ops.h"

namespace fusile::onnx {
namespace {

using namespace ops;

/// Integers are scaled as real numbers, because the factor is a float.
Value scaled(Value x, double factor) {
  if (factor == 1) return x;
  return is_float(x.dtype()) ? x * factor : cast(cast(x, DType::Float64) * factor, x.dtype());
}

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

constexpr auto kOperators = std::to_array<Operator>({
    {"Einsum", 12, 1, kAnyNumber, [](Call& call) { return einsum(call.text("equation"), call.inputs()); }},
    {"Gemm", 7, 2, 3, import_gemm},
    {"MatMul", 1, 2, 2, [](Call& call) { return matmul(call.input(0), call.input(1)); }},
});

}  // namespace

std::span<const Operator> matrix_operators() { return kOperators; }

}  // namespace fusile::onnx
