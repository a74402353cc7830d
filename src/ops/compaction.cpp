#include "ops/compaction.h"

#include "ops/elementwise.h"
#include "ops/indexing.h"
#include "ops/reductions.h"
#include "ops/updates.h"

namespace fusile::ops {
namespace {

Value flat_mask(Value x) { return reshape(cast(x, DType::Bool), {product(x.shape())}); }

/// Each true element writes its position at its rank among them. The others write into a place that is cut off.
Value true_positions(Value mask, const Expr& count) {
  Graph& graph = *mask.graph;
  const Value zero = from_size(graph, 0);
  if (graph.sizes().is_equal(count, 0)) return broadcast_to(zero, {count});
  const Value ranks = cumulative(cast(mask, DType::Int64), Reducer::Sum, 0) - 1;
  const Value places = where(mask, ranks, from_size(graph, count));
  return narrow(put(broadcast_to(zero, {count + 1}), places, iota(graph, mask.shape()), 0), 0, 0, count);
}

}  // namespace

Value count_nonzero(Value x) { return reshape(sum(cast(flat_mask(x), DType::Int64), {0}), {}); }

Value argwhere(Value x, const Expr& count) {
  Value rest = reshape(true_positions(flat_mask(x), count), {count, 1});
  if (x.rank() == 0) return narrow(rest, 1, 0, 0);
  std::vector<Value> coordinates(x.rank());
  for (int axis = x.rank() - 1; axis > 0; --axis) {
    const Value size = from_size(*x.graph, x.size(axis));
    coordinates[axis] = binary(Op::Rem, rest, size);
    rest = rest / size;
  }
  coordinates.front() = rest;
  return concat(coordinates, 1);
}

Value compress(Value x, Value mask, i64 axis, const Expr& count) {
  if (mask.dtype() != DType::Bool || mask.rank() != 1) {
    fail("the mask must be a vector of bool, got {}{}", name_of(mask.dtype()), x.sizes().describe(mask.shape()));
  }
  return take(x, true_positions(mask, count), axis);
}

}  // namespace fusile::ops
