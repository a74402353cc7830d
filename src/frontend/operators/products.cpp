// Products, and the operators that slide a window over an image or resample it.
#include <array>

#include "frontend/operators/definitions.h"
#include "ops/grouped.h"
#include "ops/nearest.h"

namespace fusile::ops {
namespace {

std::vector<WindowAxis> window_axes(const Strides& sliding, i64 count) {
  const auto entry = [&](std::string_view what, const auto& list, i64 axis, auto absent) {
    if (list.empty()) return absent;
    if (std::ssize(list) != count) fail("expected {} for {} spatial axes, got {}", what, count, list.size());
    return list[axis];
  };
  std::vector<WindowAxis> window;
  for (i64 axis = 0; axis < count; ++axis) {
    const WindowAxis along{.stride = entry("strides", sliding.strides, axis, i64{1}),
                           .dilation = entry("dilations", sliding.dilations, axis, i64{1}),
                           .padding = entry("padding", sliding.padding, axis, Padding{})};
    if (along.stride < 1 || along.dilation < 1) fail("strides and dilations must be positive");
    if (along.padding.interior != 0) fail("a window takes no interior padding");
    window.push_back(along);
  }
  return window;
}

}  // namespace

Value define_matmul(Value a, Value b) {
  if (a.dtype() != DType::Bool || b.dtype() != DType::Bool) return matmul(a, b);
  return not_equal(matmul(cast(a, DType::Int64), cast(b, DType::Int64)), 0);
}

Value define_dot_general(Value a, Value b, const AxisPairs& contracted, const AxisPairs& batch) {
  return dot_general(a, b,
                     {.left_batch = normalize_axes(batch.first, a.rank()),
                      .right_batch = normalize_axes(batch.second, b.rank()),
                      .left_contracted = normalize_axes(contracted.first, a.rank()),
                      .right_contracted = normalize_axes(contracted.second, b.rank())});
}

Value define_grouped_matmul(Value x, Value weights, Value offsets) {
  return without_further_rows(grouped_dot(x, weights, offsets), offsets);
}

Value define_grouped_outer(Value a, Value b, Value offsets) { return grouped_outer(a, b, offsets); }

Value define_einsum(std::string_view equation, const std::vector<Value>& operands) {
  if (operands.empty()) fail("there are no operands");
  return einsum(equation, operands);
}

Value define_conv(Value x, Value weights, const Strides& sliding, i64 groups) {
  return convolution(x, weights, window_axes(sliding, x.rank() - 2), groups);
}

Value define_conv_transpose(Value x, Value weights, const Strides& sliding, i64 groups) {
  return transposed_convolution(x, weights, window_axes(sliding, x.rank() - 2), groups);
}

Value define_pool(Value x, Pooling kind, const Shape& window, const Strides& sliding, bool ceil_mode) {
  std::vector<WindowAxis> axes = window_axes(sliding, std::ssize(window));
  for (std::size_t axis = 0; axis < axes.size(); ++axis) {
    axes[axis].size = window[axis];
    axes[axis].ceil_mode = ceil_mode;
  }
  if (kind == Pooling::Mean || kind == Pooling::MeanWithPadding) {
    return average_pool(x, axes, kind == Pooling::MeanWithPadding);
  }
  constexpr std::array kReducers{Reducer::Sum, Reducer::Product, Reducer::Max, Reducer::Min};
  return pool(x, kReducers.at(static_cast<std::size_t>(kind)), axes);
}

Value define_resize(Value x, const Shape& sizes, Resampling method, bool align_corners) {
  std::vector<ResizedAxis> axes;
  for (const Expr& size : sizes) axes.push_back({std::ssize(axes) - std::ssize(sizes), size});
  if (method == Resampling::Nearest) {
    if (align_corners) fail("only interpolation aligns corners");
    for (const ResizedAxis& axis : axes) x = resize_as_pytorch(x, axis.axis, axis.size);
    return x;
  }
  ResizeMethod how{method == Resampling::Linear ? Interpolation::Linear : Interpolation::Cubic};
  if (align_corners) how.coordinates = Coordinates::AlignCorners;
  return resize(x, axes, how);
}

}  // namespace fusile::ops
