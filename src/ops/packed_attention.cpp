#include "ops/packed_attention.h"

#include <algorithm>
#include <limits>

#include "ops/attention.h"
#include "ops/ops.h"

namespace fusile::ops {
namespace {

// The queries that share each key that is read, counting all heads of a group: a tile of a GPU's matrix units.
constexpr i64 kRowsOfQueryBlock = 128;
constexpr i64 kFewestTokensOfBlock = 16;

Value as_positions(Value x) { return cast(x, DType::Int64); }

/// The ends have an element for each row of the scores.
Value within_keys(Value scores, Value first, Value end) {
  const Value key = iota(*scores.graph, {scores.size(-1)});
  return where(less_equal(first, key) & less(key, end), scores, -std::numeric_limits<double>::infinity());
}

/// Blocks of queries that each lie within one sequence, so that they share their keys.
struct QueryBlocks {
  /// [blocks, tokens of one]. A block is filled up with its first token.
  Value tokens;
  /// Absent where each token is a block.
  std::optional<Value> is_filler;
  /// For each token, its place among all of those.
  std::optional<Value> places;
};

/// Sequence `s` starts at block `offsets[s] / size + s`, which leaves room for its last block without a running sum.
QueryBlocks blocks_of(const PackedTokens& packed, i64 size) {
  Graph& graph = *packed.offsets.graph;
  const Expr count = packed.sequence.size(0);
  const Expr sequences = packed.offsets.size(0) - 1;
  const Value token = iota(graph, {count});
  if (graph.sizes().is_at_most(count, sequences)) return {.tokens = expand_dims(token, {1})};
  const Value length = from_size(graph, size);
  const Value first_blocks = (packed.offsets / length) + iota(graph, {sequences + 1});
  const Value block = iota(graph, {floor_div(count, size) + sequences});
  const Value sequence = minimum(searchsorted(narrow(first_blocks, 0, 1, sequences), block, /*right=*/true),
                                 from_size(graph, sequences - 1));
  const Value start = take(packed.offsets, sequence, 0);
  const Value first = expand_dims(start + ((block - (start / length) - sequence) * length), {1});
  const Value wanted = first + iota(graph, {size});
  const Value is_filler = less_equal(expand_dims(take(packed.offsets, sequence + 1, 0), {1}), wanted);
  return {.tokens = where(is_filler, minimum(first, from_size(graph, count - 1)), wanted),
          .is_filler = is_filler,
          .places = (((packed.start / length) + packed.sequence) * length) + token - packed.start};
}

}  // namespace

PackedTokens::PackedTokens(Value given, const Expr& count) : offsets(as_positions(given)) {
  SizeEnv& sizes = given.sizes();
  if (given.rank() != 1 || !sizes.is_at_most(2, given.size(0))) {
    fail("expected the start of each sequence and the end of the last, got {}", sizes.describe(given.shape()));
  }
  const Value ends = narrow(offsets, 0, 1, offsets.size(0) - 1);
  sequence = searchsorted(ends, iota(*given.graph, {count}), /*right=*/true);
  start = take(offsets, sequence, 0);
  end = take(ends, sequence, 0);
}

Value packed_attention(Value queries, Value keys, Value values, const PackedTokens& tokens,
                       const std::optional<Operand>& scale, std::optional<Value> bias) {
  Graph& graph = *queries.graph;
  Value scores = attention_scores(queries, keys, scale);
  const Value start = expand_dims(tokens.start, {1});
  if (bias) {
    if (bias->rank() != 4) fail("expected a bias of rank 4, got {}", graph.sizes().describe(bias->shape()));
    const Value all = broadcast_to(*bias, {tokens.offsets.size(0) - 1, queries.size(1), bias->size(2), bias->size(3)});
    const Value token = iota(graph, {queries.size(2)});
    const Value row = concat({expand_dims(tokens.sequence, {1}), expand_dims(token, {1}) - start}, 1);
    const Value rows = expand_dims(move_axis(gather_nd(move_axis(all, 2, 1), row), 1, 0), {0});
    const Value column = clip(token - start, 0, from_size(graph, all.size(3) - 1));
    scores = scores + widen(take_along_axis(rows, broadcast_to(column, scores.shape()), 3));
  }
  return attend(softmax(within_keys(scores, start, expand_dims(tokens.end, {1})), {-1}), values);
}

Value PageTable::positions_of(const PackedTokens& tokens) const {
  return take(as_positions(past_lengths), tokens.sequence, 0) + iota(*pages.graph, tokens.start.shape()) - tokens.start;
}

Value PageTable::slots_of(Value sequences, Value positions) const {
  Graph& graph = *pages.graph;
  const Value size = from_size(graph, page_size);
  // In one list, a sequence that outgrows its row would run on into the next.
  const Value column = positions / size;
  const Value width = from_size(graph, pages.size(1));
  const Value entry = where(less_equal(0, positions) & less(column, width), (sequences * width) + column,
                            from_size(graph, product(pages.shape())));
  const Value page = take(reshape(pages, {product(pages.shape())}), entry, 0);
  return (as_positions(page) * size) + binary(Op::Rem, positions, size);
}

Value write_to_pages(Value cache, Value fresh, Value slots, bool skips) {
  Graph& graph = *cache.graph;
  Value rows = move_axis(squeeze(fresh, {0}), 1, 0);
  if (rows.size(0) == 0) return cache;
  slots = as_positions(slots);
  if (skips) {
    // Such a token repeats the write of another. If all are left out, the first slot keeps what it holds.
    const Value token = where(equal(slots, -1), reduce(slots, Reducer::ArgMax, {0}), iota(graph, slots.shape()));
    slots = take(slots, token, 0);
    const Value kept = squeeze(narrow(narrow(cache, 0, 0, 1), 1, 0, 1), {0});
    rows = where(align_at(equal(slots, -1), 0, 3), kept, take(rows, token, 0));
    slots = where(equal(slots, -1), 0, slots);
  }
  const Value size = from_size(graph, cache.size(1));
  const Value page = where(less(slots, 0), from_size(graph, cache.size(0)), slots / size);
  return scatter_nd(cache, concat({expand_dims(page, {1}), expand_dims(binary(Op::Rem, slots, size), {1})}, 1), rows);
}

Value paged_attention(Value queries, Value key_cache, Value value_cache, const PackedTokens& tokens,
                      const PageTable& table, const PagedAttentionOptions& options) {
  Graph& graph = *queries.graph;
  const i64 group = graph.sizes().pin(queries.size(1)) / graph.sizes().pin(key_cache.size(2));
  const QueryBlocks blocks = blocks_of(tokens, std::max(kRowsOfQueryBlock / group, kFewestTokensOfBlock));
  const auto first_seen_from = [&](Value position) {
    return options.window > 0 ? maximum(position - from_size(graph, options.window - 1), 0) : zeros_like(position);
  };

  // A key that no query of its sequence sees is read from the nearest slot that one does.
  const Expr sequences = table.pages.size(0);
  const Value past = as_positions(table.past_lengths);
  const Value lengths = past + narrow(tokens.offsets, 0, 1, sequences) - narrow(tokens.offsets, 0, 0, sequences);
  const Expr capacity = table.pages.size(1) * table.page_size;
  const Value nearest =
      clip(iota(graph, {capacity}), expand_dims(first_seen_from(past), {1}), expand_dims(lengths - 1, {1}));
  const Value all_slots = table.slots_of(iota(graph, {sequences, 1}), clip(nearest, 0, from_size(graph, capacity - 1)));
  const Expr slot_count = key_cache.size(0) * key_cache.size(1);
  const Value sequence = take(tokens.sequence, squeeze(narrow(blocks.tokens, 1, 0, 1), {1}), 0);
  const Value slots = take(from_start(all_slots, slot_count), sequence, 0);
  const auto read = [&](Value cache) {
    return move_axis(take(reshape(cache, {slot_count, cache.size(2), cache.size(3)}), slots, 0), 2, 1);
  };

  const Value position = take(table.positions_of(tokens), blocks.tokens, 0);
  const Value first = first_seen_from(position);
  Value end = options.is_causal ? position + 1 : expand_dims(take(lengths, sequence, 0), {1});
  // A filler sees one key, so that it takes no work and gives no NaN.
  if (blocks.is_filler) end = where(*blocks.is_filler, first + 1, end);
  const Value by_token = move_axis(squeeze(queries, {0}), 1, 0);
  const Value rows = blocks.places ? move_axis(take(by_token, blocks.tokens, 0), 2, 1) : expand_dims(by_token, {2});
  const Value scores = within_keys(soft_capped(attention_scores(rows, read(key_cache), options.scale), options.cap),
                                   expand_dims(first, {1, 3}), expand_dims(end, {1, 3}));
  const Value weights =
      options.sinks ? softmax_with_sink(scores, align_at(widen(*options.sinks), 1, 4)) : softmax(scores, {-1});
  const Value results = move_axis(attend(weights, read(value_cache)), 2, 1);
  const Value flat = reshape(results, {results.size(0) * results.size(1), results.size(2), results.size(3)});
  return expand_dims(move_axis(blocks.places ? take(flat, *blocks.places, 0) : flat, 1, 0), {0});
}

}  // namespace fusile::ops
