#include "ops/updates.h"

#include "ops/elementwise.h"
#include "ops/views.h"

namespace fusile::ops {

Value scatter(Value x, Selection selection, Value updates, std::optional<Reducer> reducer) {
  if (reducer == Reducer::Sum && is_complex(x.dtype())) {
    const auto sum = [&](Op part) { return scatter(unary(part, x), selection, unary(part, updates), reducer); };
    return elementwise(Op::Complex, {sum(Op::Real), sum(Op::Imag)});
  }
  selection.axes.reducer = reducer;
  return emit_indexed(reducer ? Op::ScatterReduce : Op::Scatter, {x, broadcast_to(updates, selection.shape)},
                      selection);
}

Value put(Value x, Value indices, Value updates, i64 axis, std::optional<Reducer> reducer) {
  return scatter(x, select_slices(x, indices, axis), updates, reducer);
}

Value put_along_axis(Value x, Value indices, Value updates, i64 axis, std::optional<Reducer> reducer) {
  return scatter(x, select_along_axis(x, indices, axis), updates, reducer);
}

Value scatter_nd(Value x, Value indices, Value updates, const Axes& axes, std::optional<Reducer> reducer) {
  return scatter(x, select_points(x, indices, 0, axes), updates, reducer);
}

Value put_slice(Value x, Value updates, i64 axis, const Expr& start, i64 step) {
  const int along = normalize_axis(axis, x.rank());
  Shape shape = x.shape();
  if (updates.rank() != x.rank()) {
    fail("updates of shape {} do not fit {}", x.sizes().describe(updates.shape()), x.sizes().describe(shape));
  }
  shape[along] = updates.size(along);
  Strided strided{.starts = Shape(shape.size(), 0), .steps = std::vector<i64>(shape.size(), 1)};
  strided.starts[along] = start;
  strided.steps[along] = step;
  return emit(*x.graph,
              {.op = Op::SetSlice, .operands = {x.id, broadcast_to(updates, shape).id}, .attributes = strided});
}

}  // namespace fusile::ops
