// Attention and rotary embeddings.
#include <array>
#include <limits>

#include "frontend/onnx/expansion.h"
#include "frontend/onnx/operators.h"
#include "ops/attention.h"
#include "ops/ops.h"

namespace fusile::onnx {
namespace {

using namespace ops;

constexpr double kMinusInfinity = -std::numeric_limits<double>::infinity();

std::optional<double> scale_of(Call& call) {
  return call.has("scale") ? std::optional(call.real("scale")) : std::nullopt;
}

/// What every kind of mask adds to the scores: minus infinity where a query may not see a key.
std::optional<Value> score_bias(Call& call, Value scores) {
  Graph& graph = call.graph();
  const Expr queries = scores.size(2);
  const Expr keys = scores.size(3);
  std::optional<Value> bias;
  const auto allow_only = [&](Value allowed) {
    bias = where(allowed, bias ? *bias : scalar_like(scores, 0), kMinusInfinity);
  };
  if (const auto mask = call.optional_input(3)) {
    // A short mask is padded, not broadcast.
    const std::vector<Padding> rest{{0, max(keys - mask->size(-1), 0)}};
    if (mask->dtype() == DType::Bool) {
      allow_only(pad(*mask, rest, scalar_like(*mask, 0)));
    } else {
      bias = pad(cast(*mask, scores.dtype()), rest, scalar_like(scores, kMinusInfinity));
    }
  }
  Value keys_before = from_size(graph, call.optional_input(4) ? call.input(4).size(2) : 0);
  if (const auto lengths = call.optional_input(6)) {
    if (call.optional_input(4)) fail("nonpad_kv_seqlen cannot be combined with past_key");
    const Value length = align_at(*lengths, 0, 4);
    allow_only(less(iota(graph, {keys}), length));
    keys_before = length - from_size(graph, queries);
  }
  const Value ahead = diagonal_numbers(graph, queries, keys) - keys_before;
  if (call.flag("is_causal")) allow_only(less_equal(ahead, 0));
  if (const i64 left = call.integer("left_window_size", -1); left >= 0) {
    allow_only(less_equal(from_size(graph, -left), ahead));
  }
  if (const i64 right = call.integer("right_window_size", -1); right >= 0) {
    allow_only(less_equal(ahead, from_size(graph, right)));
  }
  return bias;
}

Values import_attention(Call& call) {
  const i64 key_heads = call.integer("kv_num_heads", 0);
  const Value query = split_heads(call.input(0), call.integer("q_num_heads", 0));
  const Value key = after_past(call.optional_input(4), split_heads(call.input(1), key_heads));
  const Value value = after_past(call.optional_input(5), split_heads(call.input(2), key_heads));
  const DType dtype = query.dtype();

  Value raw = attention_scores(query, key, scale_of(call));
  if (call.has("softmax_precision") && call.dtype("softmax_precision") == DType::Float64)
    raw = cast(raw, DType::Float64);
  const Value capped = soft_capped(raw, call.real("softcap", 0));
  const std::optional<Value> bias = score_bias(call, capped);
  const Value scores = bias ? capped + broadcast_to(*bias, capped.shape()) : capped;
  const Value weights = softmax(scores, {-1});

  // A query that sees no key gives zeros. Causality alone always leaves it the first key.
  const bool may_see_nothing = call.optional_input(3) || call.optional_input(6) || call.has("left_window_size");
  const auto zero_if_masked = [&](Value rows) {
    return bias && may_see_nothing ? where(equal(reduce(*bias, Reducer::Max, {-1}), kMinusInfinity), 0, rows) : rows;
  };
  const Value pv = zero_if_masked(attend(weights, cast(value, dtype)));
  const std::array stages{raw, capped, scores, zero_if_masked(weights)};
  const i64 stage = call.integer("qk_matmul_output_mode", 0);
  if (stage < 0 || stage >= std::ssize(stages)) fail("qk_matmul_output_mode = {} is not supported", stage);
  return {call.input(0).rank() == 3 ? join_heads(pv) : pv, key, value, cast(stages.at(stage), dtype)};
}

Variables expand_flex_attention(Expansion& node) {
  Call& call = node.call();
  const auto modified = [&](Variable x, std::string_view name) {
    if (!call.has(name)) return x;
    const Variables results = node.add_subgraph(node.block(), call.subgraph(name), {x});
    if (results.size() != 1) fail("{} must have one output, but has {}", name, results.size());
    return results.front();
  };
  const auto dtype = call.has("softmax_precision") ? std::optional(call.dtype("softmax_precision")) : std::nullopt;
  const Variable scores =
      node.add({node.input(0), node.input(1)}, [dtype, scale = scale_of(call)](Graph&, const flow::Operands& in) {
        const Value raw = attention_scores(*in[0], *in[1], scale);
        return cast(raw, dtype.value_or(raw.dtype()));
      });
  const Variable weights =
      node.add({modified(scores, "score_mod")}, [](Graph&, const flow::Operands& in) { return softmax(*in[0], {-1}); });
  return {node.add({modified(weights, "prob_mod"), node.input(2)},
                   [](Graph&, const flow::Operands& in) { return attend(*in[0], *in[1]); })};
}

Value import_rotary_embedding(Call& call) {
  const Value x = split_heads(call.input(0), call.integer("num_heads", 0));
  const i64 width = call.integer("rotary_embedding_dim", 0);
  const auto per_position = [&](Value table) { return call.optional_input(3) ? take(table, call.input(3), 0) : table; };
  const Value y = rotate_pairs(x, per_position(call.input(1)), per_position(call.input(2)),
                               floor_div(width == 0 ? x.size(3) : width, 2), call.flag("interleaved"));
  return call.input(0).rank() == 3 ? join_heads(y) : y;
}

}  // namespace

const Operators kAttentionOperators{
    {"Attention", 23, 3, 7, import_attention},
    {"FlexAttention", 1, 3, 3, expand_flex_attention, "ai.onnx.preview"},
    {"RotaryEmbedding", 23, 3, 4, import_rotary_embedding},
};

}  // namespace fusile::onnx
