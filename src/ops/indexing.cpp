#include "ops/indexing.h"

#include <utility>

#include "ops/elementwise.h"

namespace fusile::ops {
namespace {

Value gather(Value x, const std::vector<Value>& indices, const Shape& shape, std::vector<int> result_axes) {
  Node node{.op = Op::Gather, .operands = {x.id}, .attributes = GatherAxes{std::move(result_axes)}};
  for (const Value index : indices) {
    if (!is_integer(index.dtype())) fail("indices must be integers, got {}", name_of(index.dtype()));
    node.operands.push_back(broadcast_to(index, shape).id);
  }
  return emit(*x.graph, std::move(node));
}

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

Value take(Value x, Value indices, i64 axis) {
  const int along = normalize_axis(axis, x.rank());
  Shape shape = x.shape();
  const Expr size = shape[along];
  const Shape index_shape = indices.shape();
  shape.insert(shape.erase(shape.begin() + along), index_shape.begin(), index_shape.end());
  if (const auto index = single_index(indices)) {
    const i64 from_edge = *index < 0 ? -(*index + 1) : *index;
    if (from_edge >= kMaxSize || !x.sizes().may_be_at_most(from_edge + 1, size)) {
      fail("index {} is out of range for axis {} of {}", *index, along, x.sizes().describe(x.shape()));
    }
    return reshape(narrow(x, along, *index < 0 ? size + *index : *index, 1), shape);
  }
  std::vector<int> result_axes(x.rank(), GatherAxes::kIndexed);
  for (int i = 0; i < x.rank(); ++i) {
    if (i != along) result_axes[i] = i < along ? i : i + indices.rank() - 1;
  }
  return gather(x, {align_at(indices, along, static_cast<int>(shape.size()))}, shape, result_axes);
}

Value take_along_axis(Value x, Value indices, i64 axis) {
  const int along = normalize_axis(axis, x.rank());
  SizeEnv& sizes = x.sizes();
  const Shape whole = x.shape();
  const auto refuse = [&] {
    fail("indices of shape {} do not fit {}", sizes.describe(indices.shape()), sizes.describe(whole));
  };
  if (indices.rank() != x.rank()) refuse();
  std::vector<int> result_axes(x.rank(), GatherAxes::kIndexed);
  for (int i = 0; i < x.rank(); ++i) {
    if (i == along) continue;
    if (!sizes.may_be_at_most(indices.size(i), x.size(i))) refuse();
    x = narrow(x, i, 0, indices.size(i));
    result_axes[i] = i;
  }
  return gather(x, {indices}, indices.shape(), result_axes);
}

Value gather_nd(Value x, Value indices, i64 batch_rank) {
  const i64 depth = x.sizes().pin(indices.size(-1));
  if (batch_rank < 0 || batch_rank >= indices.rank() || depth < 1 || batch_rank + depth > x.rank()) {
    fail("indices of shape {} with {} batch axes do not fit {}", x.sizes().describe(indices.shape()), batch_rank,
         x.sizes().describe(x.shape()));
  }
  Shape shape = indices.shape();
  shape.pop_back();
  std::vector<int> result_axes(x.rank(), GatherAxes::kIndexed);
  for (int axis = 0; axis < x.rank(); ++axis) {
    if (axis < batch_rank) result_axes[axis] = axis;
    if (axis < batch_rank + depth) continue;
    result_axes[axis] = static_cast<int>(shape.size());
    shape.push_back(x.size(axis));
  }
  std::vector<Value> coordinates;
  coordinates.reserve(depth);
  for (i64 i = 0; i < depth; ++i) {
    coordinates.push_back(align_at(squeeze(narrow(indices, -1, i, 1), {-1}), 0, static_cast<int>(shape.size())));
  }
  return gather(x, coordinates, shape, result_axes);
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
