// Activation functions.
#include "frontend/onnx/operators.h"
#include "ops/ops.h"

namespace fusile::onnx {
namespace {

using namespace ops;

Value import_gelu(Call& call) {
  return call.choice<Value (*)(Value)>("approximate", {{"none", gelu}, {"tanh", gelu_tanh}})(call.input(0));
}

Value import_swish(Call& call) { return silu(call.input(0), call.real("alpha", 1)); }

Value import_celu(Call& call) {
  const double alpha = call.real("alpha", 1);
  return elu(call.input(0), alpha, alpha);
}

Value import_selu(Call& call) {
  const Value x = call.input(0);
  return cast(elu(widen(x), call.real("alpha", 1.6732632F)) * call.real("gamma", 1.050701F), x.dtype());
}

Value import_hard_sigmoid(Call& call) {
  return hard_sigmoid(call.input(0), call.real("alpha", 0.2F), call.real("beta", 0.5F));
}

Value import_thresholded_relu(Call& call) {
  const Value x = call.input(0);
  return where(ops::greater(widen(x), call.real("alpha", 1)), x, 0);
}

Value import_shrink(Call& call) {
  const DType dtype = call.input(0).dtype();
  const Value x = cast(call.input(0), is_float(dtype) ? arithmetic_type(dtype) : DType::Float64);
  const double bias = call.real("bias", 0);
  const double threshold = call.real("lambd", 0.5F);
  const Value above = where(ops::greater(x, threshold), x - bias, 0);
  return cast(where(less(x, -threshold), x + bias, above), dtype);
}

}  // namespace

const Operators kActivationOperators{
    {"Celu", 12, 1, 1, import_celu},
    {"Elu", 6, 1, 1, [](Call& call) { return elu(call.input(0), call.real("alpha", 1)); }},
    {"GeGLU", 29, 2, 2, [](Call& call) { return import_gelu(call) * call.input(1); }},
    {"Gelu", 20, 1, 1, import_gelu},
    {"HardSigmoid", 6, 1, 1, import_hard_sigmoid},
    {"HardSwish", 14, 1, 1, [](Call& call) { return call.input(0) * hard_sigmoid(call.input(0), 1.0 / 6, 0.5); }},
    {"LeakyRelu", 6, 1, 1, [](Call& call) { return leaky_relu(call.input(0), call.real("alpha", 0.01F)); }},
    {"Mish", 18, 1, 1, [](Call& call) { return mish(call.input(0)); }},
    {"PRelu", 7, 2, 2, [](Call& call) { return leaky_relu(call.input(0), call.input(1)); }},
    {"Relu", 6, 1, 1, [](Call& call) { return relu(call.input(0)); }},
    {"Selu", 6, 1, 1, import_selu},
    {"Shrink", 9, 1, 1, import_shrink},
    {"Sigmoid", 6, 1, 1, [](Call& call) { return sigmoid(call.input(0)); }},
    {"Softplus", 1, 1, 1, [](Call& call) { return softplus(call.input(0)); }},
    {"Softsign", 1, 1, 1, [](Call& call) { return call.input(0) / (1 + abs(call.input(0))); }},
    {"SwiGLU", 28, 2, 2, [](Call& call) { return import_swish(call) * call.input(1); }},
    {"Swish", 24, 1, 1, import_swish},
    {"ThresholdedRelu", 10, 1, 1, import_thresholded_relu},
};

}  // namespace fusile::onnx
