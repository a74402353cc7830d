// Counts the elements in bins of equal width.
#include "frontend/operators/definitions.h"
#include "support/dtype.h"

namespace fusile::ops {

Value define_histogram(Value x, const Expr& bins, Value low, Value high) {
  Graph& graph = *x.graph;
  if (bins.bounds().max < 1) fail("there must be at least one bin, got {}", x.sizes().describe(bins));
  if (low.rank() + high.rank() > 0) fail("the bounds must be scalars");
  const DType dtype = is_float(x.dtype()) ? arithmetic_type(x.dtype()) : DType::Int64;
  const Value elements = cast(reshape(x, {product(x.shape())}), dtype);
  low = cast(low, dtype);
  high = cast(high, dtype);
  const std::optional<double> width = uniform_number(high - low);
  const bool counts_each_integer = dtype == DType::Int64 && width && bins == static_cast<i64>(*width) + 1;
  const Value bin =
      counts_each_integer ? elements - low : (elements - low) * from_size(graph, bins, dtype) / (high - low);
  const Value is_inside = less_equal(low, elements) & less_equal(elements, high);
  return put(broadcast_to(from_size(graph, 0), {bins}), clip(cast(bin, DType::Int64), 0, from_size(graph, bins - 1)),
             cast(is_inside, DType::Int64), 0, Reducer::Sum);
}

}  // namespace fusile::ops
