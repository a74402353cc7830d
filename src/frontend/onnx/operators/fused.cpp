// The operators that ONNX Runtime's optimiser writes. Each is taken apart, and the planner fuses it anew.
#include "frontend/onnx/operators.h"
#include "ops/ops.h"

namespace fusile::onnx {
namespace {

using namespace ops;

Value plus_input(const Call& call, Value x, std::size_t position) {
  const std::optional<Value> addend = call.optional_input(position);
  return addend ? x + cast(*addend, x.dtype()) : x;
}

double small_epsilon(Call& call) { return call.real("epsilon", 1e-12F); }

Values import_skip_norm(Call& call, bool centres) {
  const DType dtype = call.input(0).dtype();
  const Value total = plus_input(call, plus_input(call, widen(call.input(0)), 1), centres ? 4 : 3);
  const double epsilon = small_epsilon(call);
  const Value y = centres ? layer_norm(total, {-1}, {call.input(2), call.optional_input(3)}, epsilon)
                          : rms_norm(total, {-1}, {call.input(2)}, epsilon);
  const Moments statistics =
      centres ? moments(total, {-1}) : Moments{.mean = mean(total, {-1}) * 0, .variance = mean(square(total), {-1})};
  return {cast(y, dtype), statistics.mean, 1 / sqrt(statistics.variance + epsilon), cast(total, dtype)};
}

Values import_embed_norm(Call& call) {
  call.disregard("mask_index_type");
  const Value ids = call.input(0);
  const DType dtype = call.input(2).dtype();
  const Value positions = call.optional_input(8).value_or(iota(call.graph(), {ids.size(1)}));
  Value total = widen(take(call.input(2), ids, 0)) + widen(take(call.input(3), positions, 0));
  if (const auto segments = call.optional_input(1)) total = total + widen(take(call.input(4), *segments, 0));
  const Value y = layer_norm(total, {-1}, {call.input(5), call.input(6)}, small_epsilon(call));
  const Value mask = call.optional_input(7).value_or(broadcast_to(scalar_like(ids, 0), ids.shape()));
  return {cast(y, dtype), squeeze(sum(cast(equal(mask, 1), DType::Int32), {1}), {1}), cast(total, dtype)};
}

Value import_split_gelu(Call& call) {
  const Value x = plus_input(call, call.input(0), 1);
  const Values halves = split(x, -1, Shape(2, floor_div(x.size(-1), 2)));
  return halves[0] * gelu(halves[1]);
}

Value import_fused_matmul(Call& call) {
  const auto operand = [&](std::size_t position, std::string_view batch_flag, std::string_view flag) {
    Value x = call.input(position);
    if (call.flag(batch_flag)) x = move_axis(x, 0, -2);
    return call.flag(flag) && x.rank() > 1 ? move_axis(x, -1, -2) : x;
  };
  const Value product = matmul(operand(0, "transBatchA", "transA"), operand(1, "transBatchB", "transB"));
  const double alpha = call.real("alpha", 1);
  return alpha == 1 ? product : product * alpha;
}

/// The parameters are those of the operator that the activation is named after, in order.
Value activated(Value x, const std::string& name, const std::vector<float>& parameters) {
  const auto parameter = [&](std::size_t position) -> double {
    if (position >= parameters.size()) fail("the activation {} lacks a parameter", name);
    return parameters[position];
  };
  if (name.empty()) return x;
  if (name == "Relu") return relu(x);
  if (name == "Tanh") return tanh(x);
  if (name == "Sigmoid") return sigmoid(x);
  if (name == "Softplus") return softplus(x);
  if (name == "Elu") return elu(x, parameter(0));
  if (name == "LeakyRelu") return leaky_relu(x, parameter(0));
  if (name == "Clip") return clip(x, parameter(0), parameter(1));
  if (name == "HardSigmoid") return hard_sigmoid(x, parameter(0), parameter(1));
  if (name == "HardSwish") return x * hard_sigmoid(x, 1.0 / 6, 0.5);
  fail("the activation \"{}\" is not supported", name);
}

Value import_fused_conv(Call& call) {
  const std::vector<float> parameters =
      call.has("activation_params") ? call.reals("activation_params") : std::vector<float>();
  return activated(plus_input(call, import_conv(call), 3), call.text("activation", ""), parameters);
}

Value import_fused_gemm(Call& call) {
  std::vector<float> parameters;
  for (const char* name : {"activation_alpha", "activation_beta"}) {
    if (call.has(name)) parameters.push_back(static_cast<float>(call.real(name)));
  }
  return activated(import_gemm(call), call.text("activation", ""), parameters);
}

Value import_fused_group_norm(Call& call) {
  const i64 channels = call.flag("channels_last", true) ? -1 : 1;
  const Value y = group_norm(move_axis(call.input(0), channels, 1), call.integer("groups"),
                             {call.input(1), call.input(2)}, call.real("epsilon", 1e-5F));
  return move_axis(call.flag("activation") ? silu(y) : y, 1, channels);
}

}  // namespace

const Operators kFusedOperators{
    {"BiasAdd", 1, 3, 3, [](Call& call) { return combine(Op::Add, call.inputs()); }, kMicrosoft},
    {"BiasGelu", 1, 2, 2, [](Call& call) { return gelu(plus_input(call, call.input(0), 1)); }, kMicrosoft},
    {"BiasSplitGelu", 1, 2, 2, import_split_gelu, kMicrosoft},
    {"EmbedLayerNormalization", 1, 7, 9, import_embed_norm, kMicrosoft},
    {"FastGelu", 1, 1, 2, [](Call& call) { return gelu_tanh(plus_input(call, call.input(0), 1)); }, kMicrosoft},
    {"FusedConv", 1, 2, 4, import_fused_conv, kMicrosoft},
    {"FusedGemm", 1, 2, 3, import_fused_gemm, kMicrosoft},
    {"FusedMatMul", 1, 2, 2, import_fused_matmul, kMicrosoft},
    {"Gelu", 1, 1, 1, [](Call& call) { return gelu(call.input(0)); }, kMicrosoft},
    {"GroupNorm", 1, 3, 3, import_fused_group_norm, kMicrosoft},
    {"QuickGelu", 1, 1, 1, [](Call& call) { return silu(call.input(0), call.real("alpha", 1.702F)); }, kMicrosoft},
    {"SkipLayerNormalization", 1, 3, 5, [](Call& call) { return import_skip_norm(call, true); }, kMicrosoft},
    {"SkipSimplifiedLayerNormalization", 1, 3, 4, [](Call& call) { return import_skip_norm(call, false); }, kMicrosoft},
};

}  // namespace fusile::onnx
