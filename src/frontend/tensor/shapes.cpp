// The views in which tensors look at their sizes, or follow NumPy's own rules.
#include <algorithm>

#include "frontend/kinds.h"
#include "frontend/operators/definitions.h"
#include "frontend/tensor/arguments.h"
#include "frontend/tensor/promotion.h"
#include "support/arithmetic.h"
#include "support/text.h"

namespace fusile {
namespace {

using lazy::RuleCall;

/// An open size is written in those of the operand where that is possible, so that kernels see through the view.
ops::Value trace_reshape(const RuleCall& in) {
  SizeEnv& sizes = in.graph.sizes();
  Shape shape = in.shape();
  for (Expr& size : shape) {
    const Expr own = std::exchange(size, 1);
    const auto quotient =
        own.is_constant() ? std::nullopt : exact_div(product(in[0].shape()), sizes.simplify(product(shape)));
    size = quotient && sizes.is_equal(own, *quotient) ? *quotient : own;
  }
  if (in.integer(0) >= 0) shape.insert(shape.begin() + in.integer(0), -1);
  return reshape(in[0], shape);
}

i64 length_of(const Tensor& x, i64 axis, std::string_view name) {
  if (axis < -x.ndim() || axis >= x.ndim()) fail("{}: the shape {} has no axis {}", name, shape_text(x.shape()), axis);
  return x.shape()[floor_remainder(axis, x.ndim())];
}

Extents sizes_of(const PadWidths& widths) {
  Extents sizes;
  for (const auto& [low, high] : widths) sizes.insert(sizes.end(), {low, high});
  return lazy::as_extents(sizes, "pad");
}

std::vector<ops::Padding> padding_of(const RuleCall& in) {
  std::vector<ops::Padding> padding;
  for (std::size_t i = 0; i < in.sizes.size(); i += 2) padding.push_back({in.sizes[i], in.sizes[i + 1]});
  return padding;
}

}  // namespace

Tensor reshape(const Tensor& x, const Extents& shape) {
  Extents given = shape;
  const auto inferred = std::ranges::find(given, -1);
  const i64 position = inferred == given.end() ? -1 : inferred - given.begin();
  if (position >= 0) given.erase(inferred);
  if (std::ranges::any_of(given, [](i64 size) { return size < 0; })) {
    fail("reshape: cannot reshape {} to {}", shape_text(x.shape()), shape_text(shape));
  }
  return lazy::enqueue({.name = "reshape", .role = lazy::Role::Tiled, .fixed = {position}, .sizes = std::move(given)},
                       {x}, trace_reshape);
}

Tensor squeeze(const Tensor& x, const AxisSet& axes) {
  Axes dropped = lazy::axes_of(axes, x);
  if (!axes.axes) std::erase_if(dropped, [&](i64 axis) { return x.shape()[axis] != 1; });
  return lazy::enqueue({.name = "squeeze", .fixed = std::move(dropped)}, {x},
                       [](const RuleCall& in) { return squeeze(in[0], in.integers()); });
}

Tensors split(const Tensor& x, i64 count, i64 axis) {
  return lazy::enqueue_list({.name = "split", .role = lazy::Role::Tiled, .fixed = {count, axis}}, {x},
                            [](const RuleCall& in) {
                              const i64 parts = in.integer(0);
                              const Expr size = in[0].size(in.integer(1));
                              if (parts < 1 || !in.graph.sizes().is_equal(mod(size, parts), 0)) {
                                fail("axis {} of {} does not divide into {} parts", in.integer(1),
                                     in.graph.sizes().describe(in[0].shape()), parts);
                              }
                              return split(in[0], in.integer(1), std::vector(parts, floor_div(size, parts)));
                            });
}

Tensor roll(const Tensor& x, i64 shift, i64 axis) {
  const i64 length = length_of(x, axis, "roll");
  if (length == 0) return x;
  const i64 moved = floor_remainder(shift, length);
  return lazy::enqueue({.name = "roll", .fixed = {axis}, .sizes = {lazy::as_position(length - moved)}}, {x},
                       [](const RuleCall& in) { return roll_to(in[0], in.integer(0), in.sizes[0]); });
}

Tensor pad(const Tensor& x, const PadWidths& widths, const Tensor& fill) {
  if (fill.size() != 1) fail("pad: the fill must be one number, but has the shape {}", shape_text(fill.shape()));
  const Tensor value =
      lazy::number_in(fill) == 0 ? lazy::as_constant(false, x.dtype()) : lazy::as_fill(fill, x.dtype());
  return lazy::enqueue({.name = "pad", .sizes = sizes_of(widths)}, {x, value},
                       [](const RuleCall& in) { return pad(in[0], padding_of(in), in[1]); });
}

Tensor pad(const Tensor& x, const PadWidths& widths, PadMode mode) {
  return lazy::enqueue(
      {.name = "pad", .fixed = {static_cast<i64>(border_of(mode))}, .sizes = sizes_of(widths)}, {x},
      [](const RuleCall& in) { return pad(in[0], padding_of(in), static_cast<ops::Border>(in.integer(0))); });
}

Tensor diagonal(const Tensor& x, i64 offset, i64 rows, i64 columns) {
  const i64 height = length_of(x, rows, "diagonal");
  const i64 width = length_of(x, columns, "diagonal");
  const i64 top = -std::clamp<i64>(offset, -height, 0);
  const i64 left = std::clamp<i64>(offset, 0, width);
  const Extents sizes{lazy::as_position(top), lazy::as_position(left), std::min(height - top, width - left)};
  return lazy::enqueue({.name = "diagonal", .fixed = {rows, columns}, .sizes = sizes}, {x}, [](const RuleCall& in) {
    return diagonal_from(in[0], in.integers(), in.sizes[0], in.sizes[1], in.sizes[2]);
  });
}

}  // namespace fusile
