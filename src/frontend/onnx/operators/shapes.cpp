// Operators that rearrange, cut, join and pad.
#include <algorithm>

#include "frontend/onnx/expansion.h"
#include "frontend/onnx/operators.h"
#include "frontend/operators/definitions.h"

namespace fusile::onnx {
namespace {

using namespace ops;

template <typename T>
T required(std::optional<T> list, std::string_view name) {
  if (!list) fail("\"{}\" is required", name);
  return std::move(*list);
}

Value import_reshape(Call& call) {
  const Value x = call.input(0);
  Shape shape = as_sizes(call.input(1));
  if (call.flag("allowzero")) return reshape(x, shape);
  for (i64 axis = 0; axis < std::ssize(shape); ++axis) {
    // A zero stands for the operand's size on the same axis.
    if (axis < x.rank() && shape[axis] == x.size(axis)) continue;
    if (x.sizes().is_equal(shape[axis], 0)) shape[axis] = x.size(axis);
  }
  return reshape(x, shape);
}

Value import_flatten(Call& call) {
  const Value x = call.input(0);
  const i64 axis = call.integer("axis", 1);
  const Shape shape = x.shape();
  const std::size_t outer = axis == x.rank() ? axis : normalize_axis(axis, x.rank());
  return reshape(x, {product(std::span(shape).first(outer)), product(std::span(shape).subspan(outer))});
}

Value import_squeeze(Call& call) {
  const Value x = call.input(0);
  Axes axes = call.integer_list("axes", 1).value_or(Axes());
  if (!axes.empty()) return squeeze(x, axes);
  for (int axis = 0; axis < x.rank(); ++axis) {
    if (x.sizes().is_equal(x.size(axis), 1)) axes.push_back(axis);
  }
  return squeeze(x, axes);
}

Value import_unsqueeze(Call& call) {
  return expand_dims(call.input(0), required(call.integer_list("axes", 1), "axes"));
}

Value import_transpose(Call& call) {
  return define_transpose(call.input(0), call.has("perm") ? call.integers("perm") : std::optional<Axes>());
}

Value import_expand(Call& call) {
  const Value x = call.input(0);
  return broadcast_to(x, broadcast_shapes(x.sizes(), x.shape(), as_sizes(call.input(1))));
}

Values import_concat(Call& call) {
  Values parts = call.inputs();
  // Exporters join onto an empty list of any shape, as PyTorch allows.
  const auto is_empty_list = [](Value part) { return part.shape() == Shape{0}; };
  if (!std::ranges::all_of(parts, is_empty_list)) std::erase_if(parts, is_empty_list);
  return {concat(parts, call.integer("axis"))};
}

Variables expand_concat(Expansion& node) {
  for (std::size_t i = 0; i < node.inputs().size(); ++i) static_cast<void>(node.input(i));
  return node.add_node(import_concat, {}, {.joins_along = node.call().integer("axis")});
}

Values import_split(Call& call) {
  const Value x = call.input(0);
  const i64 axis = call.integer("axis", 0);
  const auto count = static_cast<i64>(call.output_count());
  if (call.integer("num_outputs", count) != count || count == 0) fail("num_outputs differs from the {} outputs", count);
  std::vector<Expr> lengths = call.size_list("split", 1).value_or(Shape());
  if (lengths.empty()) {
    lengths.assign(count, ceil_div(x.size(axis), count));
    if (call.opset() >= 18) lengths.back() = x.size(axis) - (lengths.front() * (count - 1));
  }
  if (std::ssize(lengths) != count) fail("{} lengths do not fit {} outputs", lengths.size(), count);
  return split(x, axis, lengths);
}

Value import_slice(Call& call) {
  Value x = call.input(0);
  const std::vector<Expr> starts = required(call.size_list("starts", 1), "starts");
  const std::vector<Expr> ends = required(call.size_list("ends", 2), "ends");
  const std::vector<int> axes =
      normalize_axes(call.integer_list("axes", 3).value_or(axis_range(0, std::ssize(starts))), x.rank());
  const std::vector<i64> steps = call.integer_list("steps", 4).value_or(std::vector<i64>(starts.size(), 1));
  if (ends.size() != starts.size() || axes.size() != starts.size() || steps.size() != starts.size()) {
    fail("starts, ends, axes and steps differ in length: {}, {}, {} and {}", starts.size(), ends.size(), axes.size(),
         steps.size());
  }
  for (std::size_t i = 0; i < axes.size(); ++i) {
    // Unlike Python, ONNX moves a backward slice that starts before the axis onto its first element.
    const bool starts_early = steps[i] < 0 && !x.sizes().is_at_most(-x.size(axes[i]), starts[i]);
    x = slice(x, axes[i], starts_early ? 0 : starts[i], ends[i], steps[i]);
  }
  return x;
}

Value import_pad(Call& call) {
  const Value x = call.input(0);
  const std::vector<Expr> pads = required(call.size_list("pads", 1), "pads");
  const std::vector<int> axes =
      normalize_axes(call.integer_list("axes", 3).value_or(axis_range(0, x.rank())), x.rank());
  if (pads.size() != 2 * axes.size()) fail("expected {} pads, got {}", 2 * axes.size(), pads.size());
  std::vector<ops::Padding> padding(x.rank());
  for (std::size_t i = 0; i < axes.size(); ++i) padding[axes[i]] = {pads[i], pads[axes.size() + i]};
  const auto border = call.choice<std::optional<Border>>(
      "mode",
      {{"constant", std::nullopt}, {"edge", Border::Edge}, {"reflect", Border::Reflect}, {"wrap", Border::Wrap}});
  const double fill = call.real("value", 0);
  if (border) return pad(x, padding, *border);
  const bool has_fill = call.optional_input(2) && product(call.input(2).shape()) != 0;
  return pad(x, padding, has_fill ? call.scalar_input(2) : scalar_like(x, fill));
}

Value import_center_crop_pad(Call& call) {
  const Value x = call.input(0);
  const Shape targets = as_sizes(call.input(1));
  const std::vector<int> axes = normalize_axes(call.integers("axes", axis_range(0, x.rank())), x.rank());
  if (targets.size() != axes.size()) fail("expected {} sizes, got {}", axes.size(), targets.size());
  std::vector<ops::Padding> padding(x.rank());
  for (std::size_t i = 0; i < axes.size(); ++i) {
    const Expr growth = targets[i] - x.size(axes[i]);
    const Expr low = x.sizes().is_at_most(0, growth) ? floor_div(growth, 2) : -floor_div(-growth, 2);
    padding[axes[i]] = {low, growth - low};
  }
  return pad(x, padding, scalar_like(x, 0));
}

struct Blocks {
  Expr side;
  bool depth_first;  ///< Whether the position in a block is the slower part of a channel's number.
};

Blocks blocks_of(Call& call) {
  const Value x = call.input(0);
  const i64 side = call.integer("blocksize");
  if (side < 1) fail("blocksize must be positive, got {}", side);
  if (x.rank() != 4) fail("expected [N, C, H, W], got {}", x.sizes().describe(x.shape()));
  return {side, call.choice<bool>("mode", {{"DCR", true}, {"CRD", false}})};
}

Value import_depth_to_space(Call& call) {
  const auto [side, depth_first] = blocks_of(call);
  const Value x = call.input(0);
  const Shape in = x.shape();
  const Expr channels = floor_div(in[1], side * side);
  const Value spread = depth_first
                           ? transpose(reshape(x, {in[0], side, side, channels, in[2], in[3]}), {0, 3, 4, 1, 5, 2})
                           : transpose(reshape(x, {in[0], channels, side, side, in[2], in[3]}), {0, 1, 4, 2, 5, 3});
  return reshape(spread, {in[0], channels, in[2] * side, in[3] * side});
}

Value import_space_to_depth(Call& call) {
  const auto [side, depth_first] = blocks_of(call);
  const Shape in = call.input(0).shape();
  const Expr height = floor_div(in[2], side);
  const Expr width = floor_div(in[3], side);
  const Value blocks = reshape(call.input(0), {in[0], in[1], height, side, width, side});
  return reshape(transpose(blocks, depth_first ? Axes{0, 3, 5, 1, 2, 4} : Axes{0, 1, 3, 5, 2, 4}),
                 {in[0], in[1] * side * side, height, width});
}

}  // namespace

const Operators kShapeOperators{
    {"CenterCropPad", 18, 2, 2, import_center_crop_pad},
    {"Concat", 4, 1, kAnyNumber, expand_concat},
    {"DepthToSpace", 1, 1, 1, import_depth_to_space},
    {"Expand", 8, 2, 2, import_expand},
    {"Flatten", 1, 1, 1, import_flatten},
    {"Pad", 2, 1, 4, import_pad},
    {"Reshape", 5, 2, 2, import_reshape},
    {"Slice", 1, 1, 5, import_slice},
    {"SpaceToDepth", 1, 1, 1, import_space_to_depth},
    {"Split", 2, 1, 2, import_split},
    {"Squeeze", 1, 1, 2, import_squeeze},
    {"Tile", 6, 2, 2, [](Call& call) { return tile(call.input(0), as_sizes(call.input(1))); }},
    {"Transpose", 1, 1, 1, import_transpose},
    {"Unsqueeze", 1, 1, 2, import_unsqueeze},
};

}  // namespace fusile::onnx
