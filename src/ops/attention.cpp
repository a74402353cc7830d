#include "ops/attention.h"

#include <algorithm>
#include <limits>

#include "ops/ops.h"

namespace fusile::ops {

Value shared_by(Value x, Value heads) {
  if (x.rank() < 3 || heads.rank() < 3 || heads.size(-3) == 1) return x;
  // A named size may be 0, so `max` would change its spelling.
  return repeat(x, -3, x.size(-3) == 1 ? heads.size(-3) : max(floor_div(heads.size(-3), x.size(-3)), 1));
}

Value split_heads(Value x, const Expr& heads) {
  if (x.rank() != 4 && (x.rank() != 3 || !x.sizes().is_at_most(1, heads))) {
    fail("expected rank 4, or rank 3 and a number of heads, got {}", x.sizes().describe(x.shape()));
  }
  // Widths do not change from run to run, and a kernel must know them to keep a head on chip.
  x.sizes().pin(x.size(-1));
  if (x.rank() == 4) return x;
  return move_axis(reshape(x, {x.size(0), x.size(1), heads, floor_div(x.size(2), heads)}), 2, 1);
}

Value join_heads(Value x) { return reshape(move_axis(x, 1, 2), {x.size(0), x.size(2), x.size(1) * x.size(3)}); }

Value after_past(std::optional<Value> past, Value x) { return past ? concat({*past, x}, 2) : x; }

Value attention_scores(Value queries, Value keys, const std::optional<Operand>& scale) {
  const Value products = widen(matmul(queries, move_axis(shared_by(keys, queries), -2, -1)));
  return scale ? products * *scale
               : products * (1 / sqrt(from_size(*queries.graph, queries.size(-1), products.dtype())));
}

Value soft_capped(Value scores, double cap) { return cap > 0 ? tanh(scores / cap) * cap : scores; }

Value softmax_with_sink(Value scores, Value sink) {
  const Value row_max = maximum(reduce(scores, Reducer::Max, {-1}), sink);
  const Value weights = exp(scores - row_max);
  return weights / (sum(weights, {-1}) + exp(sink - row_max));
}

Value attend(Value weights, Value values) { return matmul(cast(weights, values.dtype()), shared_by(values, weights)); }

AttentionParts attention(Value queries, Value keys, Value values, const AttentionOptions& options) {
  constexpr double kHidden = -std::numeric_limits<double>::infinity();
  if (std::min({queries.rank(), keys.rank(), values.rank()}) < 2)
    fail("expected [..., length, width] for each operand");
  Value scores = attention_scores(queries, keys, options.scale);
  if (options.mask) {
    const Value mask = broadcast_to(*options.mask, scores.shape());
    if (is_integer(mask.dtype())) fail("a mask holds bools or floats, not {}", name_of(mask.dtype()));
    scores = mask.dtype() == DType::Bool ? where(mask, scores, kHidden) : scores + cast(mask, scores.dtype());
  }
  if (options.is_causal) {
    scores = where(less_equal(diagonal_numbers(*scores.graph, scores.size(-2), scores.size(-1)), 0), scores, kHidden);
  }
  const Value row_max = reduce(scores, Reducer::Max, {-1});
  const Value exponentials = exp(scores - row_max);
  const Value row_sum = sum(exponentials, {-1});
  const Value weights = exponentials / row_sum;
  const Value product = attend(options.dropout ? dropout(weights, *options.dropout) : weights, values);
  // Causality alone always leaves a query the first key.
  const Value output = options.mask ? where(equal(row_max, kHidden), 0, product) : product;
  return {.output = output, .row_max = row_max, .row_sum = row_sum, .product = product};
}

Value rotate_pairs(Value x, Value cos, Value sin, const Expr& pairs, bool are_neighbours) {
  const auto per_position = [&](Value table) {
    return expand_dims(broadcast_to(widen(table), {x.size(0), x.size(2), pairs}), {1});
  };
  cos = per_position(cos);
  sin = per_position(sin);
  // The two parts of each pair get an axis of their own.
  const i64 pair_axis = are_neighbours ? 4 : 3;
  Shape paired{x.size(0), x.size(1), x.size(2), pairs};
  paired.insert(paired.begin() + pair_axis, 2);
  const std::vector<Value> turned_and_kept = split(widen(x), 3, {pairs * 2, x.size(3) - (pairs * 2)});
  const std::vector<Value> parts = split(reshape(turned_and_kept[0], paired), pair_axis, {1, 1});
  const Value real = squeeze(parts[0], {pair_axis});
  const Value imaginary = squeeze(parts[1], {pair_axis});
  const std::vector<Value> turned{expand_dims((real * cos) - (imaginary * sin), {pair_axis}),
                                  expand_dims((real * sin) + (imaginary * cos), {pair_axis})};
  Value y = reshape(concat(turned, pair_axis), turned_and_kept[0].shape());
  if (turned_and_kept[1].size(3) != 0) y = concat({y, turned_and_kept[1]}, 3);
  return cast(y, x.dtype());
}

Value rotate_at(Value x, Value cos, Value sin, Value positions, const Expr& pairs, bool are_neighbours) {
  const auto rows = [&](Value table) {
    return take(narrow(table, 1, 0, pairs), from_start(positions, table.size(0)), 0);
  };
  return rotate_pairs(x, rows(cos), rows(sin), pairs, are_neighbours);
}

}  // namespace fusile::ops
