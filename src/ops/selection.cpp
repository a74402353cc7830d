#include "ops/selection.h"

#include <algorithm>

#include "ops/views.h"

namespace fusile::ops {
namespace {

GatherAxes all_indexed(Value x) { return {std::vector<int>(x.rank(), GatherAxes::kIndexed)}; }

}  // namespace

Selection select_slices(Value x, Value indices, i64 axis) {
  const int along = normalize_axis(axis, x.rank());
  Shape shape = x.shape();
  const Shape index_shape = indices.shape();
  shape.insert(shape.erase(shape.begin() + along), index_shape.begin(), index_shape.end());
  GatherAxes axes = all_indexed(x);
  for (int i = 0; i < x.rank(); ++i) {
    if (i != along) axes.result_axes[i] = i < along ? i : i + indices.rank() - 1;
  }
  return {shape, axes, {align_at(indices, along, static_cast<int>(shape.size()))}};
}

Selection select_along_axis(Value x, Value indices, i64 axis) {
  const int along = normalize_axis(axis, x.rank());
  SizeEnv& sizes = x.sizes();
  const auto refuse = [&] {
    fail("indices of shape {} do not fit {}", sizes.describe(indices.shape()), sizes.describe(x.shape()));
  };
  if (indices.rank() != x.rank()) refuse();
  GatherAxes axes = all_indexed(x);
  for (int i = 0; i < x.rank(); ++i) {
    if (i == along) continue;
    if (!sizes.may_be_at_most(indices.size(i), x.size(i))) refuse();
    axes.result_axes[i] = i;
  }
  return {indices.shape(), axes, {indices}};
}

Selection select_points(Value x, Value indices, i64 batch_rank, const Axes& axes) {
  const i64 depth = x.sizes().pin(indices.size(-1));
  if (batch_rank < 0 || batch_rank >= indices.rank() || depth < 1 || batch_rank + depth > x.rank()) {
    fail("indices of shape {} with {} batch axes do not fit {}", x.sizes().describe(indices.shape()), batch_rank,
         x.sizes().describe(x.shape()));
  }
  const std::vector<int> indexed =
      normalize_axes(axes.empty() ? axis_range(batch_rank, batch_rank + depth) : axes, x.rank());
  if (std::ssize(indexed) != depth) fail("the indices hold {} coordinates, for {} axes", depth, indexed.size());

  Selection selection{.shape = indices.shape(), .axes = all_indexed(x)};
  selection.shape.pop_back();
  const auto rank = static_cast<int>(indices.rank() - 1 + x.rank() - batch_rank - depth);
  for (int axis = 0; axis < x.rank(); ++axis) {
    if (const auto found = std::ranges::find(indexed, axis); found != indexed.end()) {
      selection.indices.push_back(align_at(squeeze(narrow(indices, -1, found - indexed.begin(), 1), {-1}), 0, rank));
    } else if (axis < batch_rank) {
      selection.axes.result_axes[axis] = axis;
    } else {
      selection.axes.result_axes[axis] = static_cast<int>(selection.shape.size());
      selection.shape.push_back(x.size(axis));
    }
  }
  return selection;
}

Value emit_indexed(Op op, const std::vector<Value>& data, const Selection& selection) {
  Node node{.op = op, .attributes = selection.axes};
  for (const Value operand : data) node.operands.push_back(operand.id);
  for (const Value index : selection.indices) {
    if (!is_integer(index.dtype())) fail("indices must be integers, got {}", name_of(index.dtype()));
    node.operands.push_back(broadcast_to(index, selection.shape).id);
  }
  return emit(*data.front().graph, std::move(node));
}

}  // namespace fusile::ops
