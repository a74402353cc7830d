#include "ops/sorting.h"

#include <utility>

#include "ops/elementwise.h"
#include "ops/indexing.h"

namespace fusile::ops {
namespace {

/// int32 or int64 that are ordered as the elements are.
Value sort_keys(Value x) {
  if (is_complex(x.dtype())) fail("complex numbers have no order");
  const DType dtype = bits_of(x.dtype()) == 64 ? DType::Int64 : DType::Int32;
  const auto number = [&](Scalar value) { return scalar(*x.graph, dtype, value); };
  if (x.dtype() == DType::UInt32 || x.dtype() == DType::UInt64) {
    return binary(Op::Xor, bitcast(x, dtype), number(lowest_of(dtype)));
  }
  if (!is_float(x.dtype())) return cast(x, dtype);
  // Sign and magnitude become one signed number, in which the two zeros are equal.
  const Value bits = bitcast(widen(x), dtype);
  const Value magnitude = bits & number(highest_of(dtype));
  return where(is_nan(x), number(highest_of(dtype)), where(less(bits, 0), -magnitude, magnitude));
}

Value count_less(Value sorted, Value keys) {
  return emit(*keys.graph, {.op = Op::Search, .operands = {sorted.id, keys.id}});
}

}  // namespace

Value argsort(Value x, i64 axis, bool descending) {
  const Value keys = move_axis(descending ? ~sort_keys(x) : sort_keys(x), axis, -1);
  return move_axis(emit(*x.graph, {.op = Op::Sort, .operands = {keys.id}}), -1, axis);
}

Value searchsorted(Value sorted, Value values, bool right) {
  if (sorted.dtype() != values.dtype()) {
    fail("element types differ: {} and {}", name_of(sorted.dtype()), name_of(values.dtype()));
  }
  const Shape shape = values.shape();
  const Value table = sort_keys(sorted);
  const Value keys = sort_keys(sorted.rank() == 1 ? reshape(values, {product(shape)}) : values);
  if (!right) return reshape(count_less(table, keys), shape);
  const Value is_last = equal(keys, scalar(*keys.graph, keys.dtype(), highest_of(keys.dtype())));
  return reshape(where(is_last, from_size(*keys.graph, sorted.size(-1)), count_less(table, keys + 1)), shape);
}

Value merge_sources(Value places, const Expr& length) {
  Graph& graph = *places.graph;
  Shape shape = places.shape();
  const Expr count = std::exchange(shape.back(), length);
  const Value place = iota(graph, shape, -1);
  const Value earlier = count_less(places, place);
  const Value next = take_along_axis(places, minimum(earlier, from_size(graph, count - 1)), -1);
  return where(equal(next, place), earlier, place - earlier + from_size(graph, count));
}

}  // namespace fusile::ops
