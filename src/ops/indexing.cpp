#include "ops/indexing.h"

#include "ops/elementwise.h"
#include "ops/selection.h"

namespace fusile::ops {
namespace {

std::optional<i64> single_index(Value indices) {
  const Node& node = (*indices.graph)[indices.id];
  if (node.op != Op::Constant || !is_signed(indices.dtype())) return std::nullopt;
  const Array& array = node.get<Literal>().array;
  return array.size() == 1 ? std::optional(std::get<i64>(read_element(array, 0))) : std::nullopt;
}

/// Maps any position to one in [0, size).
Value fold_into(Value position, const Expr& size, Border border) {
  Graph& graph = *position.graph;
  if (border == Border::Edge) return clip(position, 0, from_size(graph, size - 1));
  if (border == Border::Wrap) return remainder(position, from_size(graph, size));
  const Value period = from_size(graph, max(2 * (size - 1), 1));
  const Value phase = binary(Op::Rem, abs(position), period);
  return minimum(phase, period - phase);
}

}  // namespace

Value iota(Graph& graph, const Shape& shape, i64 axis) {
  const Axis along{normalize_axis(axis, static_cast<int>(shape.size()))};
  return emit(graph, {.op = Op::Iota, .attributes = along, .type = {DType::Int64, shape}});
}

Value arange(Graph& graph, const Expr& start, const Expr& stop, i64 step) {
  if (step == 0) fail("a range's step cannot be 0");
  const Expr span = max(step > 0 ? stop - start : start - stop, 0);
  Value values = iota(graph, {ceil_div(span, checked_multiply(step, step > 0 ? 1 : -1))});
  if (step != 1) values = values * from_size(graph, step);
  return start == 0 ? values : values + from_size(graph, start);
}

Value diagonal_numbers(Graph& graph, const Expr& rows, const Expr& columns) {
  const Value column = iota(graph, {rows, columns}, 1);
  return column - iota(graph, {rows, columns}, 0);
}

Value from_start(Value indices, const Expr& extent) {
  const Value wide = cast(indices, DType::Int64);
  return where(less(wide, 0), wide - from_size(*wide.graph, extent), wide);
}

Value take(Value x, Value indices, i64 axis) {
  const Selection selection = select_slices(x, indices, axis);
  const auto index = single_index(indices);
  if (!index) return emit_indexed(Op::Gather, {x}, selection);
  const int along = normalize_axis(axis, x.rank());
  const Expr size = x.size(along);
  const i64 from_edge = *index < 0 ? -(*index + 1) : *index;
  if (from_edge >= kMaxSize || !x.sizes().may_be_at_most(from_edge + 1, size)) {
    fail("index {} is out of range for axis {} of {}", *index, along, x.sizes().describe(x.shape()));
  }
  return reshape(narrow(x, along, *index < 0 ? size + *index : *index, 1), selection.shape);
}

Value take_along_axis(Value x, Value indices, i64 axis) {
  const Selection selection = select_along_axis(x, indices, axis);
  for (int i = 0; i < x.rank(); ++i) {
    if (selection.axes.result_axes[i] != GatherAxes::kIndexed) x = narrow(x, i, 0, indices.size(i));
  }
  return emit_indexed(Op::Gather, {x}, selection);
}

Value gather_nd(Value x, Value indices, i64 batch_rank) {
  return emit_indexed(Op::Gather, {x}, select_points(x, indices, batch_rank));
}

Value pad(Value x, const std::vector<Padding>& padding, Border border) {
  std::vector<Padding> crops;
  crops.reserve(padding.size());
  for (const Padding& amount : padding) crops.push_back({min(amount.low, 0), min(amount.high, 0)});
  x = pad(x, crops, scalar_like(x, 0));
  for (i64 i = 0; i < std::ssize(padding); ++i) {
    FUSILE_ASSERT(padding[i].interior == 0);
    const i64 axis = x.rank() - std::ssize(padding) + i;
    const Expr low = max(padding[i].low, 0);
    const Expr high = max(padding[i].high, 0);
    if (low + high == 0) continue;
    const Expr size = x.size(axis);
    if (x.sizes().is_equal(size, 0)) fail("axis {} is empty, and so cannot be padded with its own elements", axis);
    x = take(x, fold_into(arange(*x.graph, -low, size + high), size, border), axis);
  }
  return x;
}

}  // namespace fusile::ops
