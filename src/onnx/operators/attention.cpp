// Attention and rotary embeddings, spelled as exporters spell them, so that they fuse by the same rules.
#include <array>
#include <limits>

#include "onnx/operators.h"
#include "ops/ops.h"

namespace fusile::onnx {
namespace {

using namespace ops;

constexpr double kMinusInfinity = -std::numeric_limits<double>::infinity();

/// [batch, heads, length, width], from that or from [batch, length, heads × width].
Value split_heads(Value x, i64 heads) {
  if (x.rank() == 4) return x;
  if (x.rank() != 3 || heads < 1) {
    fail("expected rank 4, or rank 3 and a number of heads, got {}", x.sizes().describe(x.shape()));
  }
  return move_axis(reshape(x, {x.size(0), x.size(1), heads, floor_div(x.size(2), heads)}), 2, 1);
}

Value join_heads(Value x) { return reshape(move_axis(x, 1, 2), {x.size(0), x.size(2), x.size(1) * x.size(3)}); }

Value after_past(std::optional<Value> past, Value x) { return past ? concat({*past, x}, 2) : x; }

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
  const Expr group = max(floor_div(query.size(1), key.size(1)), 1);
  const DType dtype = query.dtype();

  Value raw = widen(matmul(query, move_axis(repeat(key, 1, group), 2, 3)));
  if (call.has("softmax_precision") && call.dtype("softmax_precision") == DType::Float64)
    raw = cast(raw, DType::Float64);
  raw = call.has("scale") ? raw * call.real("scale")
                          : raw * (1 / sqrt(from_size(call.graph(), query.size(3), raw.dtype())));
  const double cap = call.real("softcap", 0);
  const Value capped = cap > 0 ? tanh(raw / cap) * cap : raw;
  const std::optional<Value> bias = score_bias(call, capped);
  const Value scores = bias ? capped + broadcast_to(*bias, capped.shape()) : capped;
  const Value weights = softmax(scores, {-1});

  // A query that sees no key gives zeros. Causality alone always leaves it the first key.
  const bool may_see_nothing = call.optional_input(3) || call.optional_input(6) || call.has("left_window_size");
  const auto zero_if_blind = [&](Value rows) {
    return bias && may_see_nothing ? where(equal(reduce(*bias, Reducer::Max, {-1}), kMinusInfinity), 0, rows) : rows;
  };
  const Value mixed = zero_if_blind(matmul(cast(weights, dtype), repeat(cast(value, dtype), 1, group)));
  const std::array stages{raw, capped, scores, zero_if_blind(weights)};
  const i64 stage = call.integer("qk_matmul_output_mode", 0);
  if (stage < 0 || stage >= std::ssize(stages)) fail("qk_matmul_output_mode = {} is not supported", stage);
  return {call.input(0).rank() == 3 ? join_heads(mixed) : mixed, key, value, cast(stages.at(stage), dtype)};
}

Value import_rotary_embedding(Call& call) {
  const Value x = split_heads(widen(call.input(0)), call.integer("num_heads", 0));
  const i64 declared_width = call.integer("rotary_embedding_dim", 0);
  const Expr width = declared_width == 0 ? x.size(3) : declared_width;
  const Expr half = floor_div(width, 2);
  const auto per_position = [&](Value table) {
    if (const auto positions = call.optional_input(3)) table = take(table, *positions, 0);
    return expand_dims(broadcast_to(widen(table), {x.size(0), x.size(2), half}), {1});
  };
  const Value cos = per_position(call.input(1));
  const Value sin = per_position(call.input(2));

  // The two parts of each pair get an axis of their own.
  const bool interleaved = call.flag("interleaved");
  const i64 pair_axis = interleaved ? 4 : 3;
  Shape paired{x.size(0), x.size(1), x.size(2), half};
  paired.insert(paired.begin() + pair_axis, 2);
  const Values turned_and_kept = split(x, 3, {width, x.size(3) - width});
  const Values parts = split(reshape(turned_and_kept[0], paired), pair_axis, {1, 1});
  const Value real = squeeze(parts[0], {pair_axis});
  const Value imaginary = squeeze(parts[1], {pair_axis});
  const Values turned{expand_dims((real * cos) - (imaginary * sin), {pair_axis}),
                      expand_dims((real * sin) + (imaginary * cos), {pair_axis})};
  Value y = reshape(concat(turned, pair_axis), turned_and_kept[0].shape());
  if (width != x.size(3)) y = concat({y, turned_and_kept[1]}, 3);
  return cast(call.input(0).rank() == 3 ? join_heads(y) : y, call.input(0).dtype());
}

constexpr auto kOperators = std::to_array<Operator>({
    {"Attention", 23, 3, 7, import_attention},
    {"RotaryEmbedding", 23, 3, 4, import_rotary_embedding},
});

}  // namespace

std::span<const Operator> attention_operators() { return kOperators; }

}  // namespace fusile::onnx
