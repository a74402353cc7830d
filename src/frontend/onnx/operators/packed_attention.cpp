// ONNX Runtime's attention over sequences that are packed without padding, also with a KV cache in pages.
#include "ops/packed_attention.h"

#include <array>

#include "frontend/onnx/operators.h"
#include "ops/attention.h"
#include "ops/ops.h"

namespace fusile::onnx {
namespace {

using namespace ops;

/// From [tokens, heads × width].
Value heads_of_tokens(Value x, i64 heads) {
  if (x.rank() != 2) fail("expected [tokens, features], got {}", x.sizes().describe(x.shape()));
  return split_heads(expand_dims(x, {0}), heads);
}

Value features_of_tokens(Value x) { return squeeze(join_heads(x), {0}); }

/// The inputs from `first` on are the tokens' places among padding, which are not needed, the offsets and the bias.
Value attend_within_sequences(Call& call, Values parts, std::size_t first) {
  const PackedTokens tokens(call.input(first + 1), parts[0].size(0));
  for (Value& part : parts) part = heads_of_tokens(part, call.integer("num_heads"));
  return features_of_tokens(
      packed_attention(parts[0], parts[1], parts[2], tokens, nonzero_scale_of(call), call.optional_input(first + 2)));
}

Value import_packed_attention(Call& call) { return attend_within_sequences(call, project_to_three(call), 3); }

Value import_packed_multi_head_attention(Call& call) {
  call.disregard("mask_filter_value");
  const Value query = call.input(0);
  Values parts = query.rank() == 4 ? split(query, 2, {1, 1, 1}) : Values{query, call.input(1), call.input(2)};
  Expr first_bias = 0;
  for (Value& part : parts) {
    if (query.rank() == 4) part = reshape(part, {query.size(0), query.size(1) * query.size(3)});
    if (const auto bias = call.optional_input(3)) part = part + narrow(*bias, 0, first_bias, part.size(-1));
    first_bias = first_bias + part.size(-1);
  }
  return attend_within_sequences(call, parts, 4);
}

/// The queries, the keys and, unless the cache is latent, the values.
Values new_tokens(Call& call, bool is_latent) {
  const i64 heads = call.integer("num_heads");
  const i64 key_heads = call.integer("kv_num_heads");
  if (key_heads < 1 || heads < 1 || heads % key_heads != 0) {
    fail("{} heads of queries cannot share {} of keys", heads, key_heads);
  }
  if (!is_latent && !call.optional_input(1)) {
    return split(heads_of_tokens(call.input(0), checked_add(heads, checked_multiply(2, key_heads))), 1,
                 {heads, key_heads, key_heads});
  }
  Values parts{heads_of_tokens(call.input(0), heads), heads_of_tokens(call.input(1), key_heads)};
  if (!is_latent) parts.push_back(heads_of_tokens(call.input(2), key_heads));
  return parts;
}

void normalize_and_rotate(Call& call, std::span<Value> queries_and_keys, Value positions) {
  const double epsilon = call.real("qk_norm_epsilon", 1e-6F);
  const bool are_neighbours = call.flag("rotary_interleaved");
  const i64 offset = call.integer("rotary_offset", 0);
  const bool rotates = call.flag("do_rotary");
  for (std::size_t weight = 12; Value & x : queries_and_keys) {
    if (const auto scale = call.optional_input(weight++)) x = rms_norm(x, {-1}, {.scale = scale}, epsilon);
    if (!rotates) continue;
    const Values parts = split(x, 3, {offset, x.size(3) - offset});
    x = rotate_at(parts[1], call.input(8), call.input(9), positions, call.input(8).size(1), are_neighbours);
    if (offset != 0) x = concat({parts[0], x}, 3);
  }
}

Value cache_for(Value fresh, Value cache) {
  SizeEnv& sizes = cache.sizes();
  if (cache.rank() != 4 || cache.dtype() != fresh.dtype() || !sizes.is_at_most(1, cache.size(1)) ||
      !sizes.is_equal(Shape{cache.size(2), cache.size(3)}, Shape{fresh.size(1), fresh.size(3)})) {
    fail("expected a cache of {}[pages, page size, {}, {}], got {}{}", name_of(fresh.dtype()),
         sizes.describe(fresh.size(1)), sizes.describe(fresh.size(3)), name_of(cache.dtype()),
         sizes.describe(cache.shape()));
  }
  sizes.pin(cache.size(1));
  return cache;
}

Values import_paged_attention(Call& call) {
  SizeEnv& sizes = call.graph().sizes();
  for (const char* name : {"k_quant_type", "v_quant_type"}) call.choice<bool>(name, {{"NONE", false}});
  for (const char* name : {"k_cache_dtype", "v_cache_dtype"}) call.disregard(name);  // A packed cache has another type.
  const bool is_latent = call.choice<bool>("kv_cache_layout", {{"SEPARATE", false}, {"LATENT", true}});
  Values parts = new_tokens(call, is_latent);
  if (call.output_count() < parts.size()) fail("its caches must be among its outputs, since no input is written");
  Values caches;
  for (std::size_t i = 1; i < parts.size(); ++i) caches.push_back(cache_for(parts[i], call.input(2 + i)));

  const PackedTokens tokens(call.input(5), parts[0].size(2));
  const PageTable table{.pages = call.input(7), .past_lengths = call.input(6), .page_size = caches[0].size(1)};
  const Shape sequences{tokens.offsets.size(0) - 1};
  if (table.pages.rank() != 2 || !sizes.is_equal(table.pages.size(0), sequences[0]) ||
      !sizes.is_equal(table.past_lengths.shape(), sequences)) {
    fail("expected a past length and a row of pages for each of {} sequences, got {} and {}",
         sizes.describe(sequences[0]), sizes.describe(table.past_lengths.shape()), sizes.describe(table.pages.shape()));
  }
  const Value positions = table.positions_of(tokens);
  normalize_and_rotate(call, std::span(parts).first(2), positions);
  const std::optional<Value> given_slots = call.optional_input(10);
  const Value slots = given_slots ? *given_slots : table.slots_of(tokens.sequence, positions);
  for (std::size_t i = 0; i < caches.size(); ++i) {
    caches[i] = write_to_pages(caches[i], parts[1 + i], slots, given_slots.has_value());
  }

  const i64 width = call.integer("v_head_size", 0);
  const Value values =
      width != 0 ? split(caches.back(), 3, {width, caches.back().size(3) - width}).front() : caches.back();
  const PagedAttentionOptions options{.scale = nonzero_scale_of(call),
                                      .cap = call.real("softcap", 0),
                                      .is_causal = call.flag("is_causal", true),
                                      .window = call.integer("local_window_size", -1),
                                      .sinks = call.optional_input(11)};
  Values results{features_of_tokens(paged_attention(parts[0], caches[0], values, tokens, table, options))};
  results.insert(results.end(), caches.begin(), caches.end());
  return results;
}

constexpr std::array<Operator::Alias, 2> kPagedCaches{{{.output = 1, .input = 3}, {.output = 2, .input = 4}}};

}  // namespace

const Operators kPackedAttentionOperators{
    {"PackedAttention", 1, 5, 6, import_packed_attention, kMicrosoft},
    {"PackedMultiHeadAttention", 1, 6, 7, import_packed_multi_head_attention, kMicrosoft},
    {"PagedAttention", 1, 8, 17, import_paged_attention, kMicrosoft, kPagedCaches},
};

}  // namespace fusile::onnx
