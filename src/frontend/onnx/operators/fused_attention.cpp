// ONNX Runtime's own attention operators.
#include <array>
#include <limits>

#include "frontend/onnx/operators.h"
#include "ops/attention.h"
#include "ops/ops.h"

namespace fusile::onnx {
namespace {

using namespace ops;

constexpr double kHidden = -std::numeric_limits<double>::infinity();

/// Where a mask lets a query see a key. It holds ones and zeros, or for each sequence its end and perhaps its start.
Value allowed_by(Value mask, Value scores) {
  SizeEnv& sizes = mask.sizes();
  const Expr batch = scores.size(0);
  const Expr keys = scores.size(3);
  if (mask.rank() == 2) return ops::greater(expand_dims(mask, {1, 2}), 0);
  if (mask.rank() == 3) return ops::greater(expand_dims(mask, {1}), 0);
  if (mask.rank() == 4)
    return ops::greater(narrow(narrow(mask, 3, 0, keys), 2, keys - scores.size(2), scores.size(2)), 0);
  const auto bound = [&](const Expr& first) {
    return align_at(cast(narrow(mask, 0, first, batch), DType::Int64), 0, 4);
  };
  const Value key = iota(*mask.graph, {keys});
  if (sizes.is_equal(mask.shape(), Shape{batch})) return less(key, bound(0));
  if (sizes.is_equal(mask.shape(), Shape{batch * 2})) return less(key, bound(0)) & less_equal(bound(batch), key);
  fail("a mask of shape {} for a batch of {} is not supported", sizes.describe(mask.shape()), sizes.describe(batch));
}

/// What Attention and MultiHeadAttention share. `past` is the number of keys that come before the first query.
Value masked_attention(Call& call, const std::array<Value, 3>& parts, std::optional<Value> mask, const Expr& past) {
  const auto& [queries, keys, values] = parts;
  Value scores = attention_scores(queries, keys, nonzero_scale_of(call));
  if (const auto bias = call.optional_input(5)) scores = scores + widen(*bias);
  const double filter = call.real("mask_filter_value", -10000);
  if (mask) scores = scores + where(allowed_by(*mask, scores), scalar_like(scores, 0), filter);
  const bool is_self = keys.size(2) == past + queries.size(2);
  if (call.flag("unidirectional") && (is_self || !scores.sizes().is_equal(queries.size(2), 1))) {
    const Value ahead = diagonal_numbers(call.graph(), queries.size(2), keys.size(2));
    scores = where(less_equal(ahead, from_size(call.graph(), past)), scores, kHidden);
  }
  return join_heads(attend(softmax(scores, {-1}), values));
}

Values import_fused_attention(Call& call) {
  call.require_default("do_rotary", 0);
  call.disregard("rotary_embedding_dim");
  call.require_default("past_present_share_buffer", 0);
  const Values thirds = project_to_three(call);
  std::array<Value, 3> parts;
  for (std::size_t i = 0; i < parts.size(); ++i) parts.at(i) = split_heads(thirds[i], call.integer("num_heads"));

  const std::optional<Value> past = call.optional_input(4);
  std::optional<Value> present;
  if (past || call.is_output_used(1)) present = concat({expand_dims(parts[1], {0}), expand_dims(parts[2], {0})}, 0);
  if (past) {
    present = concat({*past, *present}, 3);
    for (const int i : {0, 1}) parts.at(1 + i) = squeeze(narrow(*present, 0, i, 1), {0});
  }
  const Value y = masked_attention(call, parts, call.optional_input(3), past ? past->size(3) : 0);
  return present ? Values{y, *present} : Values{y};
}

Values import_multi_head_attention(Call& call) {
  call.refuse_inputs_from(8);
  const i64 heads = call.integer("num_heads");
  // Queries, keys and values may be packed as [batch, length, heads, 3, width], and keys and values likewise.
  Values given;
  for (std::size_t position = 0; position < 3; ++position) {
    const std::optional<Value> x = call.optional_input(position);
    if (x && x->rank() != 5) given.push_back(*x);
    if (!x || x->rank() != 5) continue;
    for (const Value part : split(*x, 3, Shape(3 - position, 1)))
      given.push_back(reshape(part, {x->size(0), x->size(1), x->size(2) * x->size(4)}));
  }
  if (given.size() != 3) fail("expected queries, keys and values, got {} of them", given.size());
  std::array<Value, 3> parts;
  Expr first_bias = 0;
  for (std::size_t i = 0; i < parts.size(); ++i) {
    Value x = given[i];
    // Keys and values that have heads come from an earlier run, and have their bias.
    if (call.optional_input(3) && x.rank() == 3) x = x + narrow(call.input(3), 0, first_bias, x.size(2));
    first_bias = first_bias + x.size(2);
    parts.at(i) = after_past(i > 0 ? call.optional_input(5 + i) : std::nullopt, split_heads(x, heads));
  }
  const Expr past = call.optional_input(6) ? call.input(6).size(2) : 0;
  return {masked_attention(call, parts, call.optional_input(4), past), parts[1], parts[2]};
}

Value import_fused_rotary_embedding(Call& call) {
  call.require_default("is_packed_batching", 0);
  if (const double scale = call.real("scale", 1); scale != 1) fail("scale = {} is not supported", scale);
  const Value given = call.input(0);
  const i64 width = call.integer("rotary_embedding_dim", 0);
  const Expr pairs = width != 0 ? width / 2 : call.input(2).size(1);
  const i64 heads = call.integer("num_heads", 0);
  const Value x = split_heads(given, heads != 0 ? heads : floor_div(given.size(-1), pairs * 2));
  Value positions = call.input(1);
  if (positions.rank() < 2) positions = cast(call.scalar_input(1), DType::Int64) + iota(call.graph(), {x.size(2)});
  const Value y = rotate_at(x, call.input(2), call.input(3), positions, pairs, call.flag("interleaved"));
  return given.rank() == 3 ? join_heads(y) : y;
}

/// A cache of at least `total` positions, with `fresh` written at `positions`, which are [batch, length].
Value updated_cache(std::optional<Value> past, Value fresh, Value positions, const Expr& total) {
  if (!past) return fresh;
  // A layer may share the keys of another, and bring none.
  if (fresh.size(2) == 0) return *past;
  Value cache = *past;
  if (!cache.sizes().is_at_most(total, cache.size(2))) {
    Shape room = cache.shape();
    room[2] = total - room[2];
    cache = concat({cache, broadcast_to(scalar_like(cache, 0), room)}, 2);
  }
  return put_along_axis(cache, broadcast_to(expand_dims(positions, {1, 3}), fresh.shape()), fresh, 2);
}

/// Of a first prompt only the first element counts: every sequence starts there.
Value given_positions(Value ids, const Expr& batch, const Expr& length, bool is_first_prompt) {
  const Value flat = reshape(cast(ids, DType::Int64), {product(ids.shape())});
  if (!ids.sizes().is_at_most(is_first_prompt ? 1 : batch * length, flat.size(0))) {
    fail("expected positions of the shape {}, got {}", ids.sizes().describe(Shape{batch, length}),
         ids.sizes().describe(ids.shape()));
  }
  if (is_first_prompt) return narrow(flat, 0, 0, 1) + iota(*ids.graph, {length});
  return reshape(narrow(flat, 0, 0, batch * length), {batch, length});
}

Values import_group_query_attention(Call& call) {
  Graph& graph = call.graph();
  call.refuse_inputs_from(12);
  call.require_default("qk_output", 0);
  call.require_default("sliding_window_cache", 0);
  call.require_default("kv_cache_bit_width", 0);
  for (const char* name : {"k_quant_type", "v_quant_type"}) call.choice<bool>(name, {{"NONE", false}});
  call.disregard("qk_norm_epsilon");
  const i64 heads = call.integer("num_heads");
  const i64 key_heads = call.integer("kv_num_heads");
  Values parts;
  if (call.optional_input(1)) {
    parts = {split_heads(call.input(0), heads), split_heads(call.input(1), key_heads),
             split_heads(call.input(2), key_heads)};
  } else {
    parts = split(split_heads(call.input(0), Expr(heads) + key_heads + key_heads), 1, {heads, key_heads, key_heads});
  }
  const Expr length = parts[0].size(2);
  const Expr total = call.size_input(6);
  const Value ends = cast(reshape(call.input(5), {parts[0].size(0), 1}), DType::Int64) + 1;
  // A first prompt starts at 0 and is padded at its end. Later tokens end where the sequence does.
  const bool is_first_prompt = graph.sizes().is_equal(total, length);
  const Value starts = is_first_prompt ? ends * 0 : ends - from_size(graph, length);
  const Value positions = starts + iota(graph, {length});
  const bool are_neighbours = call.flag("rotary_interleaved");
  if (call.flag("do_rotary")) {
    const std::optional<Value> ids = call.optional_input(9);
    const Value angles = ids ? given_positions(*ids, parts[0].size(0), length, is_first_prompt) : positions;
    for (Value& x : std::span(parts).first(parts[1].size(2) == 0 ? 1 : 2))
      x = rotate_at(x, call.input(7), call.input(8), angles, call.input(7).size(1), are_neighbours);
  }
  const Value keys = updated_cache(call.optional_input(3), parts[1], positions, total);
  const Value values = updated_cache(call.optional_input(4), parts[2], positions, total);

  Value scores = soft_capped(attention_scores(parts[0], narrow(keys, 2, 0, total), nonzero_scale_of(call)),
                             call.real("softcap", 0));
  if (const auto bias = call.optional_input(10)) scores = scores + widen(narrow(*bias, 3, 0, total));
  const Value key = iota(graph, {total});
  const Value query = expand_dims(positions, {1, 3});
  const Value end = maximum(expand_dims(ends, {1, 3}), 1);
  const bool is_causal = call.flag("causal", true);
  Value allowed = is_causal ? less_equal(key, query) : less(key, end);
  if (is_causal && is_first_prompt) allowed = allowed & less(key, end);
  const i64 window = call.integer("local_window_size", -1);
  const Value before_window = query - from_size(graph, window);
  if (window >= 0) allowed = allowed & less(before_window, key);
  scores = where(allowed, scores, kHidden);

  std::optional<Value> sink;
  if (call.integer("smooth_softmax", 0) == 1) sink = scalar_like(scores, 0);
  if (const auto given = call.optional_input(11)) sink = align_at(widen(*given), 1, 4);
  const Value weights = sink ? softmax_with_sink(scores, *sink) : softmax(scores, {-1});
  Value pv = attend(weights, narrow(values, 2, 0, total));
  // Far into the padding of a prompt, a window holds no key.
  if (window >= 0 && is_first_prompt) pv = where(less(before_window + 1, end), pv, 0);
  return {join_heads(window == 0 ? zeros_like(pv) : pv), keys, values};
}

}  // namespace

std::optional<double> nonzero_scale_of(Call& call) {
  const double scale = call.real("scale", 0);
  return scale != 0 ? std::optional(scale) : std::nullopt;
}

Values project_to_three(Call& call) {
  Value projected = matmul(call.input(0), call.input(1));
  if (const auto bias = call.optional_input(2)) projected = projected + *bias;
  const Shape widths =
      call.size_list("qkv_hidden_sizes", kAnyNumber).value_or(Shape(3, floor_div(projected.size(-1), 3)));
  if (widths.size() != 3) fail("expected 3 values in \"qkv_hidden_sizes\", got {}", widths.size());
  return split(projected, -1, widths);
}

const Operators kFusedAttentionOperators{
    {"Attention", 1, 2, 7, import_fused_attention, kMicrosoft},
    {"GroupQueryAttention", 1, 7, 17, import_group_query_attention, kMicrosoft},
    {"MultiHeadAttention", 1, 1, 10, import_multi_head_attention, kMicrosoft},
    {"RotaryEmbedding", 1, 4, 4, import_fused_rotary_embedding, kMicrosoft},
};

}  // namespace fusile::onnx
