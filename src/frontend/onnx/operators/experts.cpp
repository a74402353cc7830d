// ONNX Runtime's mixtures of experts, MoE and QMoE.
#include <functional>

#include "frontend/onnx/operators.h"
#include "ops/grouped.h"
#include "ops/ops.h"
#include "ops/packed.h"
#include "ops/quantization.h"
#include "ops/routing.h"
#include "support/dtype.h"

namespace fusile::onnx {
namespace {

using namespace ops;

/// One of the three that an expert may have.
struct Projection {
  /// [experts, columns, depth].
  Value weights;
  std::optional<Value> bias;
};

struct Experts {
  Projection up;
  Projection down;
  /// Its result multiplies the activated one of `up`.
  std::optional<Projection> linear;
  /// If given, they weigh the chosen experts in place of the router's softmax.
  std::optional<Value> shares;
};

Value swiglu(Call& call, Value gate, Value linear) {
  const bool limits_result = call.flag("swiglu_limit_after_activation");
  const auto limited = [&](Value x) { return call.has("swiglu_limit") ? minimum(x, call.real("swiglu_limit")) : x; };
  const double alpha = call.real("activation_alpha", 1.0F);
  if (call.has("swiglu_limit")) linear = maximum(limited(linear), -call.real("swiglu_limit"));
  return (limits_result ? limited(silu(gate, alpha)) : silu(limited(gate), alpha)) *
         (linear + call.real("activation_beta", 0.0F));
}

Value activate_experts(Call& call, Value gate, std::optional<Value> linear) {
  const std::string kind = call.text("activation_type", "relu");
  const i64 fusion = call.integer("swiglu_fusion", 0);
  if (fusion < 0 || fusion > 2) fail("swiglu_fusion must be 0, 1 or 2, got {}", fusion);
  if (kind == "swiglu" || kind == "geglu") {
    if (linear.has_value() != (fusion == 0)) fail("{} needs either swiglu_fusion or the third weights", kind);
    if (!linear) {
      const Expr half = floor_div(gate.size(1), 2);
      if (!gate.sizes().is_equal(gate.size(1), 2 * half)) fail("fused weights need an even number of rows");
      const i64 step = fusion == 1 ? 2 : 1;
      linear = narrow(gate, 1, fusion == 1 ? 1 : half, half, step);
      gate = narrow(gate, 1, 0, half, step);
    }
    if (kind == "swiglu") return swiglu(call, gate, *linear);
  }
  for (const char* name : {"activation_alpha", "activation_beta", "swiglu_limit"}) call.disregard(name);
  call.require_default("swiglu_limit_after_activation", 0);
  const Value active =
      call.choice<std::function<Value(Value)>>("activation_type", {{"relu", relu},
                                                                   {"relu2", [](Value x) { return square(relu(x)); }},
                                                                   {"gelu", gelu_tanh},
                                                                   {"geglu", gelu_tanh},
                                                                   {"silu", [](Value x) { return silu(x); }},
                                                                   {"identity", std::identity()}})(gate);
  return linear ? active * *linear : active;
}

void require_matrix(Value x, std::string_view what, const Shape& shape) {
  if (!x.sizes().is_equal(x.shape(), shape)) {
    fail("the {} must have the shape {}, got {}", what, x.sizes().describe(shape), x.sizes().describe(x.shape()));
  }
}

Value mix_experts(Call& call, const Experts& experts) {
  const Value input = call.input(0);
  const Value logits = call.input(1);
  const i64 k = call.integer("k", 1);
  call.require_default("use_sparse_mixer", 0);
  if (input.rank() != 2 && input.rank() != 3) fail("the input must have rank 2 or 3, got {}", input.rank());
  const Expr tokens = input.rank() == 2 ? input.size(0) : input.size(0) * input.size(1);
  const Expr count = experts.up.weights.size(0);
  require_matrix(logits, "router's logits", {tokens, count});
  if (experts.shares) require_matrix(*experts.shares, "router's weights", {tokens, count});
  if (k < 1 || !input.sizes().may_be_at_most(k, count)) {
    fail("cannot choose {} of {} experts", k, input.sizes().describe(count));
  }

  const Value chosen = narrow(argsort(logits, 1, /*descending=*/true), 1, 0, k);
  const bool normalizes = call.flag("normalize_routing_weights");
  const auto of_chosen = [&](Value x) { return take_along_axis(x, chosen, 1); };
  Value shares = of_chosen(widen(experts.shares.value_or(logits)));
  if (!experts.shares) shares = normalizes ? softmax(shares, {1}) : of_chosen(softmax(widen(logits), {1}));
  if (experts.shares && normalizes) shares = shares / sum(shares, {1});

  const Routing routing(reshape(chosen, {tokens * k}), count);
  const auto project = [&](Value x, const Projection& by) {
    const Value y = grouped_dot(x, move_axis(by.weights, 1, 2), routing.ends);
    if (by.bias) require_matrix(*by.bias, "biases", {count, y.size(1)});
    return by.bias ? y + take(*by.bias, routing.group, 0) : y;
  };
  const Value rows = take(reshape(input, {tokens, input.size(-1)}), routing.order / static_cast<double>(k), 0);
  const Value gate = project(rows, experts.up);
  const std::optional<Value> linear = experts.linear ? std::optional(project(rows, *experts.linear)) : std::nullopt;
  const Value results = project(activate_experts(call, gate, linear), experts.down);
  require_matrix(results, "experts' results", rows.shape());
  const Value of_tokens = take(results, reshape(routing.inverse, {tokens, k}), 0);
  return reshape(cast(sum(widen(of_tokens) * expand_dims(shares, {2}), {1}), input.dtype()), input.shape());
}

Value stack_of_experts(const Call& call, std::size_t position) {
  const Value weights = call.input(position);
  if (weights.rank() != 3) fail("the weights must have rank 3, got {}", weights.sizes().describe(weights.shape()));
  return weights;
}

Value import_moe(Call& call) {
  const auto projection = [&](std::size_t position) {
    return Projection{stack_of_experts(call, position), call.optional_input(position + 1)};
  };
  return mix_experts(
      call, {projection(2), projection(4), call.optional_input(6) ? std::optional(projection(6)) : std::nullopt});
}

/// `number` is 0 for FC1.
Projection quantized_projection(Call& call, std::size_t number) {
  constexpr std::array kBitsOfProjection{"fc1_expert_weight_bits", "fc2_expert_weight_bits", "fc3_expert_weight_bits"};
  const i64 bits = call.integer(kBitsOfProjection.at(number), call.integer("expert_weight_bits", 4));
  if (bits != 2 && bits != 4 && bits != 8) fail("weights of {} bits are not supported", bits);
  const auto unpacked = [&](Value bytes) {
    if (bytes.dtype() != DType::UInt8) fail("weights and zero points must be uint8, got {}", name_of(bytes.dtype()));
    return bits == 8 ? bytes : unpack(bytes, bits == 4 ? DType::UInt4 : DType::UInt2);
  };
  const Value weights = unpacked(stack_of_experts(call, 2 + (3 * number)));
  const Value scales = cast(call.input(3 + (3 * number)), call.input(0).dtype());
  if (scales.rank() != 2 && scales.rank() != 3) fail("the scales must have rank 2 or 3, got {}", scales.rank());
  const auto by_block = [](Value x) { return x.rank() == 2 ? expand_dims(x, {2}) : x; };
  const std::optional<Value> given = call.optional_input(11 + number);
  const Value zero_points = given ? by_block(narrow(unpacked(*given), -1, 0, scales.size(-1)))
                                  : scalar(call.graph(), DType::UInt8, i64{1} << (bits - 1));
  const i64 stated = call.integer("block_size", 0);
  const i64 block_size = stated > 0 && scales.rank() == 3
                             ? stated
                             : weights.sizes().pin(ceil_div(weights.size(2), max(by_block(scales).size(2), 1)));
  return {dequantize(weights, by_block(scales), zero_points, {2, block_size}), call.optional_input(4 + (3 * number))};
}

Value import_quantized_moe(Call& call) {
  call.choice<bool>("quant_type", {{"int", true}});
  if (call.integer("weights_prepacked", 0) > 0) fail("weights that are packed for CUDA's kernels are not supported");
  call.disregard("accuracy_level");  // It only permits less accuracy.
  call.disregard("fc3_expert_weight_bits");
  call.refuse_inputs_from(15);
  return mix_experts(call, {quantized_projection(call, 0), quantized_projection(call, 1),
                            call.optional_input(8) ? std::optional(quantized_projection(call, 2)) : std::nullopt,
                            call.optional_input(14)});
}

}  // namespace

const Operators kExpertOperators{
    {"MoE", 1, 5, 8, import_moe, kMicrosoft},
    {"QMoE", 1, 7, 21, import_quantized_moe, kMicrosoft},
};

}  // namespace fusile::onnx
