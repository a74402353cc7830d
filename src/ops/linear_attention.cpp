#include "ops/linear_attention.h"

#include <limits>

#include "ops/attention.h"
#include "ops/ops.h"

namespace fusile::ops {
namespace {

// A float32 exponential is zero from -104 down.
constexpr double kStrongestDecay = -128;
// A chunk's multiples of the reciprocal of this add up exactly in float32.
constexpr double kStepsOfCoarseDecay = 256;

Value transposed(Value x) { return move_axis(x, -1, -2); }

/// The logarithm that two sums differ by, each given as its coarse and its fine part.
Value between(Value later, Value earlier) {
  const auto part = [](Value sums, i64 which) { return squeeze(narrow(sums, 0, which, 1), {0}); };
  return (part(later, 0) - part(earlier, 0)) + (part(later, 1) - part(earlier, 1));
}

Value since_zero(Value sums) { return squeeze(narrow(sums, 0, 0, 1) + narrow(sums, 0, 1, 1), {0}); }

Value at_end(Value sums) { return narrow(sums, -2, sums.size(-2) - 1, 1); }

}  // namespace

// After a strong decay, a plain sum would have no digits left for the weak ones that follow.
Value ChunkDecay::sums_of(Value decays) {
  const Value bounded = expand_dims(maximum(decays, kStrongestDecay), {0});
  const Value coarse = unary(Op::Round, bounded * kStepsOfCoarseDecay) / kStepsOfCoarseDecay;
  const Value is_coarse = less(align_at(iota(*decays.graph, {2}), 0, bounded.rank()), 1);
  return cumulative(where(is_coarse, coarse, bounded - coarse), Reducer::Sum, -2);
}

ChunkDecay ChunkDecay::for_heads_of(Value x) const { return sums_ ? ChunkDecay(shared_by(*sums_, x)) : *this; }

Value ChunkDecay::since_start(Value x) const { return sums_ ? x * exp(since_zero(*sums_)) : x; }

Value ChunkDecay::until_end(Value x) const { return sums_ ? x * exp(between(at_end(*sums_), *sums_)) : x; }

Value ChunkDecay::over_chunk(Value keys) const {
  if (sums_) return exp(since_zero(at_end(*sums_)));
  return broadcast_to(scalar_like(keys, 1), {keys.size(0), 1, 1, 1, 1});
}

Value ChunkDecay::scores(Value rows, Value keys, i64 lag) const {
  constexpr double kGone = -std::numeric_limits<double>::infinity();
  Graph& graph = *rows.graph;
  const Value is_past = less_equal(diagonal_numbers(graph, rows.size(-2), keys.size(-2)), from_size(graph, -lag));
  if (!sums_) return where(is_past, matmul(rows, transposed(keys)), 0);
  const Value logarithms = between(expand_dims(*sums_, {-2}), expand_dims(*sums_, {-3}));
  if (!is_by_element()) {
    return where(is_past, matmul(rows, transposed(keys)) * exp(where(is_past, squeeze(logarithms, {-1}), kGone)), 0);
  }
  // As a matrix product, one operand would have to grow as much as the other decays.
  const Value factors = exp(where(expand_dims(is_past, {-1}), logarithms, kGone));
  return squeeze(sum(expand_dims(rows, {-2}) * expand_dims(keys, {-3}) * factors, {-1}), {-1});
}

i64 tokens_of_chunk(bool decays_by_element, bool corrects) { return decays_by_element || corrects ? 32 : 64; }

DeltaSystem delta_system(Value keys, Value rates, const ChunkDecay& decay) {
  const Value is_diagonal = equal(diagonal_numbers(*keys.graph, keys.size(-2), keys.size(-2)), 0);
  const Value lower =
      decay.is_by_element() ? decay.scores(keys, keys * rates, 1) : decay.scores(keys, keys, 1) * transposed(rates);
  return {.lower = lower, .right_side = where(is_diagonal, rates, 0)};
}

Value substitute_back(Value right_side, Value lower, Value number) {
  const Value token = from_size(*lower.graph, lower.size(-1) - 1) - reshape(number, {1});
  return right_side - (take(right_side, token, -1) * take(lower, token, -2));
}

Value chunk_outputs(Value queries, Value keys, Value updates, Value states, const ChunkDecay& decay) {
  const ChunkDecay own = decay.for_heads_of(queries);
  const Value within = attend(own.scores(queries, shared_by(keys, queries), 0), updates);
  // One decay for all of a query's elements waits for the epilogue.
  return within +
         (own.is_by_element() ? attend(own.since_start(queries), states) : own.since_start(attend(queries, states)));
}

}  // namespace fusile::ops
