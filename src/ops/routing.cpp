#include "ops/routing.h"

#include <limits>

#include "ops/blocks.h"
#include "ops/elementwise.h"
#include "ops/indexing.h"
#include "ops/integer_range.h"
#include "ops/reductions.h"
#include "ops/sorting.h"
#include "ops/views.h"

namespace fusile::ops {

Value checked_indices(Value indices, const Expr& extent) {
  if (lies_within(indices, 0, extent.bounds().min - 1)) return cast(indices, DType::Int64);
  return take(iota(*indices.graph, {extent}), indices, 0);
}

Value tally(Value keys, Value weights, const Expr& extent, Tally which) {
  // The values are too few to keep a GPU busy, so many keys are first counted in blocks.
  constexpr i64 kMostKeysAtOnce = 4096;
  constexpr i64 kKeysOfBlock = 512;
  const bool is_long = keys.size(0).bounds().min > kMostKeysAtOnce;
  const auto in_rows = [&](Value x) { return is_long ? in_blocks(x, 0, kKeysOfBlock, i64{0}) : expand_dims(x, {0}); };
  const Value values = iota(*keys.graph, {extent, 1, 1});
  const Value counts = binary(which == Tally::Equal ? Op::Equal : Op::LessEqual, in_rows(keys), values);
  const Value of_rows = sum(where(counts, in_rows(broadcast_to(weights, keys.shape())), 0), {2});
  return reshape(is_long ? sum(of_rows, {1}) : of_rows, {extent});
}

// The sort is stable, so in its order the pairs of a key and its position ascend, and a search finds each. Unlike a
// scatter, that needs no tensor to write into, and fuses with what reads it.
std::optional<Value> inverse_order(Value keys, Value order) {
  constexpr i64 kMost = std::numeric_limits<std::int32_t>::max();
  if (!lies_within(keys, -kMost - 1, kMost) || !keys.sizes().may_be_at_most(keys.size(0), kMost)) return std::nullopt;
  const auto pairs = [](Value key, Value position) { return (cast(key, DType::Int64) * (kMost + 1)) + position; };
  return searchsorted(pairs(take(keys, order, 0), order), pairs(keys, iota(*keys.graph, keys.shape())));
}

Routing::Routing(Value groups_of_rows, const Expr& groups) {
  Graph& graph = *groups_of_rows.graph;
  const Value keys = checked_indices(groups_of_rows, groups);
  order = argsort(keys, 0);
  group = take(keys, order, 0);
  const std::optional<Value> searched = inverse_order(keys, order);
  inverse = searched ? *searched : argsort(order, 0);
  ends = groups.bounds().max <= kMostComparedValues ? tally(keys, from_size(graph, 1), groups, Tally::UpTo)
                                                    : searchsorted(group, iota(graph, {groups}), /*right=*/true);
}

}  // namespace fusile::ops
