// The parts of attention, spelled as exporters spell them, so that they fuse by the same rules. With heads, a tensor is
// [batch, heads, length, width].
#pragma once

#include <optional>

#include "ops/elementwise.h"
#include "ops/random.h"

namespace fusile::ops {

/// From [batch, length, heads × width]; one that has heads already stays.
Value split_heads(Value x, const Expr& heads);
Value join_heads(Value x);

/// Each head of `x`, once for every head of `heads` that shares it.
Value shared_by(Value x, Value heads);
Value after_past(std::optional<Value> past, Value x);

/// In float32 at least. Neighbouring heads of queries may share a head of keys. The scale is by default 1 / √width.
Value attention_scores(Value queries, Value keys, const std::optional<Operand>& scale);
/// `tanh(scores / cap) × cap`, if the cap is positive.
Value soft_capped(Value scores, double cap);
/// A sink takes its share of the weight, and has no value.
Value softmax_with_sink(Value scores, Value sink);
/// The sum of the values with each query's weights, which are rounded to the values' type.
Value attend(Value weights, Value values);

struct AttentionOptions {
  /// Bools say which keys a query sees, and floats are added to the scores. A query that sees none gives zeros.
  std::optional<Value> mask;
  bool is_causal = false;
  std::optional<Operand> scale;
  std::optional<Dropout> dropout;
};

struct AttentionParts {
  Value output;
  /// The softmax's statistics, from which FlashAttention's backward pass computes its weights again.
  Value row_max;
  Value row_sum;
  /// P·V: the output, but NaN for a query that sees no key.
  Value product;
};

/// All of it, for tensors of any rank from two.
AttentionParts attention(Value queries, Value keys, Value values, const AttentionOptions& options);

/// Turns pairs of the first features of `x` by the angles whose cosines and sines are [batch, length, pairs]. The two
/// of a pair are neighbours, or else `pairs` apart.
Value rotate_pairs(Value x, Value cos, Value sin, const Expr& pairs, bool are_neighbours);
/// The same with tables that have a row for each position.
Value rotate_at(Value x, Value cos, Value sin, Value positions, const Expr& pairs, bool are_neighbours);

}  // namespace fusile::ops
