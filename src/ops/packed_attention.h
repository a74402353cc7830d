// Attention over sequences of different lengths that follow each other without padding. Tokens are [1, heads, tokens,
// width], and `offsets` has the first token of each sequence, and then the number of all.
//
// A query sees a range of the keys, whose ends are loaded. So kernels skip the rest, and work on each sequence alone.
#pragma once

#include <optional>

#include "ops/elementwise.h"

namespace fusile::ops {

/// int64: for each token, its sequence, and where that starts and ends. A token past the last sequence fails the run.
struct PackedTokens {
  PackedTokens(Value given, const Expr& count);
  Value offsets;
  Value sequence;
  Value start;
  Value end;
};

/// Each token sees its own sequence. `bias` is [sequences or 1, heads or 1, longest, longest].
Value packed_attention(Value queries, Value keys, Value values, const PackedTokens& tokens,
                       const std::optional<Operand>& scale, std::optional<Value> bias);

/// A KV cache in pages is [pages, page size, heads, width].
struct PageTable {
  /// [sequences, most pages of one].
  Value pages;
  /// For each sequence, the tokens that the cache held before these.
  Value past_lengths;
  Expr page_size;

  /// int64: of each token in its sequence.
  [[nodiscard]] Value positions_of(const PackedTokens& tokens) const;
  /// int64: `page × page size + offset`, of these positions in these sequences.
  [[nodiscard]] Value slots_of(Value sequences, Value positions) const;
};

/// The cache with the tokens in their slots. With `skips`, a token whose slot is -1 is left out.
Value write_to_pages(Value cache, Value fresh, Value slots, bool skips);

struct PagedAttentionOptions {
  std::optional<Operand> scale;
  double cap = 0;
  bool is_causal = true;
  /// If positive, a query sees no more keys than this up to its own.
  i64 window = -1;
  /// For each head.
  std::optional<Value> sinks;
};

/// The caches already hold the tokens. No slot is read that no query sees, so those may hold anything.
Value paged_attention(Value queries, Value key_cache, Value value_cache, const PackedTokens& tokens,
                      const PageTable& table, const PagedAttentionOptions& options);

}  // namespace fusile::ops
