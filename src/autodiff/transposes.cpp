#include "autodiff/transposes.h"

#include <algorithm>
#include <numeric>

#include "autodiff/combining_tangents.h"
#include "autodiff/values.h"
#include "ops/grouped.h"
#include "ops/ops.h"

namespace fusile::autodiff {
namespace {

using ops::Axes;
using Ints = std::vector<int>;

Value conjugated(Value z) { return is_complex(z.dtype()) ? join_parts(conjugate(parts_of(z))) : z; }

/// Axis `i` of `x` becomes axis `places[i]`.
Value move_axes_to(Value x, const Ints& places) {
  Axes permutation(places.size());
  for (int axis = 0; axis < std::ssize(places); ++axis) permutation[places[axis]] = axis;
  return transpose(x, permutation);
}

Value sum_to(Value x, const Shape& shape) {
  const int added = x.rank() - static_cast<int>(shape.size());
  Axes repeated;
  for (int axis = 0; axis < x.rank(); ++axis) {
    if (axis < added || (shape[axis - added] == 1 && x.size(axis) != 1)) repeated.push_back(axis);
  }
  return reshape(sum(x, repeated), shape);
}

Value slice_at(Value x, const Strided& placement, const Shape& shape) {
  return with_operands({.op = Op::Slice, .attributes = placement, .type = {.shape = shape}}, {x});
}

/// `x` where `placement` puts it in a tensor of zeros.
Value among_zeros(Value x, Strided placement, const Shape& shape) {
  for (int axis = 0; axis < x.rank(); ++axis) {
    if (placement.steps[axis] > 0) continue;
    placement.starts[axis] = placement.starts[axis] + ((x.size(axis) - 1) * placement.steps[axis]);
    placement.steps[axis] = -placement.steps[axis];
    x = flip(x, axis);
  }
  return with_operands({.op = Op::Pad, .attributes = placement, .type = {.shape = shape}}, {x, scalar_like(x, 0)});
}

/// `x`, with zeros where `placement` puts a tensor of the shape `hole`.
Value with_hole(Value x, const Strided& placement, const Shape& hole) {
  const Value inside = broadcast_to(ops::scalar(*x.graph, DType::Bool, i64{1}), hole);
  return where(among_zeros(inside, placement, x.shape()), 0, x);
}

Value concat_part(const Values& parts, int axis, std::size_t position, Value cotangent) {
  Expr start = 0;
  for (std::size_t i = 0; i < position; ++i) start = start + parts[i].size(axis);
  return narrow(cotangent, axis, start, parts[position].size(axis));
}

Value write_indexed(Value indexed, Value data, Value updates, std::optional<Reducer> reducer) {
  const Node node = (*indexed.graph)[indexed.id];
  ops::Selection selection{updates.shape(), {node.get<GatherAxes>().result_axes}};
  for (const NodeId id : index_operands(node)) selection.indices.push_back({indexed.graph, id});
  return scatter(data, selection, updates, reducer);
}

/// Where each line of the data is read once, as a loss reads a label's logit, nothing collides: a comparison puts the
/// cotangent in its place, and fuses.
std::optional<Value> transpose_single_reads(Value y, Value cotangent) {
  const Values in = operands_of(y);
  const Ints followed = (*y.graph)[y.id].get<GatherAxes>().result_axes;
  Shape lines(followed.size(), 1);
  int previous = -1;
  for (int axis = 0; axis < std::ssize(followed); ++axis) {
    if (followed[axis] == GatherAxes::kIndexed) continue;
    if (followed[axis] <= previous || y.size(followed[axis]) != in[0].size(axis)) return std::nullopt;
    previous = followed[axis];
    lines[axis] = in[0].size(axis);
  }
  if (product(lines) != product(y.shape())) return std::nullopt;
  Values hits;
  for (int axis = 0; axis < std::ssize(followed); ++axis) {
    if (followed[axis] != GatherAxes::kIndexed) continue;
    const Value index = reshape(cast(in[1 + hits.size()], DType::Int64), lines);
    const Value from_start = where(less(index, 0), index + ops::from_size(*y.graph, in[0].size(axis)), index);
    hits.push_back(equal(ops::iota(*y.graph, in[0].shape(), axis), from_start));
  }
  return where(ops::combine(Op::And, hits), reshape(cotangent, lines), 0);
}

/// Of several updates of one element, only the one that wins has an effect.
Value transpose_updates(Value y, Value updates, Value cotangent) {
  Graph& graph = *y.graph;
  const Value numbers = reshape(ops::iota(graph, {product(updates.shape())}), updates.shape());
  const Value winners = write_indexed(y, broadcast_to(ops::from_size(graph, 0), y.shape()), numbers, std::nullopt);
  return where(equal(read_indexed(y, winners), numbers), read_indexed(y, cotangent), 0);
}

Value transpose_window_sum(const Window& window, Value x, Value cotangent) {
  std::vector<ops::WindowAxis> axes;
  for (int axis = 0; axis < x.rank(); ++axis) {
    ops::WindowAxis back{.size = window.sizes[axis], .dilation = window.dilations[axis]};
    const i64 stride = window.strides[axis];
    back.padding = {back.span() - 1, x.size(axis) - ((cotangent.size(axis) - 1) * stride) - 1, stride - 1};
    axes.push_back(back);
  }
  return pool(cotangent, Reducer::Sum, axes);
}

/// A real signal's spectrum is symmetric, so each bin but the first and the middle one stands for two.
Value transpose_fft(FftKind kind, Value x, std::size_t position, Value cotangent) {
  const auto multiplicity = [&](const Expr& n) {
    const Value bin = ops::iota(*x.graph, {floor_div(n, 2) + 1});
    return where(equal(bin, 0) | equal(bin * 2, ops::from_size(*x.graph, n)), 1, scalar_like(x, 2));
  };
  const auto part = [&](Value pairs) { return position == 0 ? deinterleave(pairs).real : deinterleave(pairs).imag; };
  const Expr length = x.size(-1);
  if (kind == FftKind::ToReal) {
    return part(ops::emit_fft(FftKind::FromReal, {cotangent}, length)) * multiplicity(cotangent.size(-1));
  }
  const ops::Parts z = deinterleave(cotangent);
  if (kind == FftKind::FromReal) {
    const Value share = 1 / multiplicity(length);
    return ops::emit_fft(FftKind::ToReal, {z.real * share, z.imag * share}, length);
  }
  return part(ops::emit_fft(kind == FftKind::Forward ? FftKind::Inverse : FftKind::Forward, {z.real, z.imag}, length));
}

Multiplication without_widening(Multiplication multiplication) {
  return multiplication == Multiplication::Widening ? Multiplication::Plain : multiplication;
}

Value convolution_input(const ConvolutionSteps& steps, Value x, Value weights, Value cotangent) {
  std::vector<ops::WindowAxis> window;
  for (int i = 0; i + 2 < x.rank(); ++i) {
    ops::WindowAxis axis{.size = weights.size(i + 2), .stride = steps.strides[i], .dilation = steps.dilations[i]};
    // No window reaches the rest.
    axis.padding.high = ((cotangent.size(i + 2) - 1) * axis.stride) + axis.span() - x.size(i + 2);
    window.push_back(axis);
  }
  return reshape(transposed_convolution(cotangent, conjugated(weights), window, steps.groups), x.shape());
}

/// The cotangent slides over the input, with the batch as their channels.
Value convolution_weights(const ConvolutionSteps& steps, Value x, Value weights, Value cotangent) {
  std::vector<ops::WindowAxis> window;
  for (int i = 0; i + 2 < x.rank(); ++i) {
    const ops::WindowAxis axis{.stride = steps.dilations[i], .dilation = steps.strides[i]};
    const Expr reached = ((cotangent.size(i + 2) - 1) * axis.dilation) + ((weights.size(i + 2) - 1) * axis.stride) + 1;
    x = narrow(x, i + 2, 0, reached);
    window.push_back(axis);
  }
  Shape grouped = x.shape();
  grouped[1] = weights.size(1);
  grouped.insert(grouped.begin() + 1, steps.groups);
  Shape swapped = x.shape();
  swapped[0] = weights.size(1);
  swapped[1] = x.size(0) * steps.groups;
  const Value images = reshape(move_axis(move_axis(reshape(conjugated(x), grouped), 2, 0), 2, 1), swapped);
  return reshape(move_axis(convolution(images, move_axis(cotangent, 0, 1), window, steps.groups), 0, 1),
                 weights.shape());
}

std::optional<Value> transpose_sum(Value y, const Values& in, std::size_t position, Value cotangent) {
  const Node node = (*y.graph)[y.id];
  switch (node.op) {
    case Op::ScatterReduce: return position == 0 ? cotangent : read_indexed(y, cotangent);
    case Op::Segment: return spread_over_segments(y, cotangent);
    case Op::WindowReduce: return transpose_window_sum(node.get<Window>(), in[0], cotangent);
    case Op::Scan: {
      const int axis = node.get<Reduction>().axes.front();
      return flip(cumulative(flip(cotangent, axis), Reducer::Sum, axis), axis);
    }
    default: return broadcast_to(cotangent, in[0].shape());
  }
}

Ints free_axes(int rank, const Ints& batch, const Ints& contracted) {
  Ints axes;
  for (int axis = 0; axis < rank; ++axis) {
    if (std::ranges::count(batch, axis) + std::ranges::count(contracted, axis) == 0) axes.push_back(axis);
  }
  return axes;
}

Ints run_of(std::size_t first, std::size_t count) {
  Ints axes(count);
  std::iota(axes.begin(), axes.end(), static_cast<int>(first));
  return axes;
}

DotAxes with_sides_swapped(const DotAxes& axes) {
  return {axes.right_batch, axes.left_batch, axes.right_contracted, axes.left_contracted, axes.multiplication};
}

/// The gradient of `w` in `x @ w.T` is multiplied the other way round, so that it lies in memory as `w` does.
Value transpose_back(Value cotangent, const Ints& places) {
  if (places != Ints{1, 0}) return move_axes_to(cotangent, places);
  const Graph& graph = *cotangent.graph;
  Value source = cotangent;
  bool is_turned = true;
  while (graph[source.id].op == Op::Transpose && graph[source.id].get<Permutation>().axes == places) {
    source = operands_of(source).front();
    is_turned = !is_turned;
  }
  if (is_turned && graph[source.id].op == Op::Dot) {
    const DotAxes axes = graph[source.id].get<DotAxes>();
    const Values in = operands_of(source);
    const bool has_rows_and_columns = axes.left_batch.empty() && in[0].rank() == in[1].rank();
    if (has_rows_and_columns) return ops::dot_general(in[1], in[0], with_sides_swapped(axes));
  }
  return move_axes_to(cotangent, places);
}

Value transpose_grouped_dot(const Node& node, std::span<const Value> in, bool is_first, Value cotangent) {
  const Multiplication how = without_widening(multiplication_of(node));
  if (sums_rows_of_groups(node)) {
    const Value matrices = is_first ? move_axis(cotangent, 1, 2) : cotangent;
    return without_further_rows(grouped_dot(in[is_first ? 1 : 0], matrices, in[2], how), in[2]);
  }
  return is_first ? grouped_dot(cotangent, move_axis(in[1], 1, 2), in[2], how)
                  : grouped_outer(in[0], cotangent, closed_ends(in[2], in[0].size(0)), how);
}

}  // namespace

Value swapped_dot(const DotAxes& product, Value left, Value right) {
  const std::size_t batch = product.left_batch.size();
  const std::size_t rows = left.rank() - batch - product.left_contracted.size();
  const std::size_t columns = right.rank() - batch - product.right_contracted.size();
  Ints places = run_of(0, batch + rows + columns);
  std::rotate(places.begin() + static_cast<int>(batch), places.end() - static_cast<int>(columns), places.end());
  return move_axes_to(ops::dot_general(right, left, with_sides_swapped(product)), places);
}

Value transpose_dot(const DotAxes& product, const Values& operands, std::size_t position, Value cotangent,
                    bool cotangent_is_left) {
  const DotAxes axes = position == 0 ? product : with_sides_swapped(product);
  const Value own = operands[position];
  const Value other = conjugated(operands[1 - position]);
  const Ints own_free = free_axes(own.rank(), axes.left_batch, axes.left_contracted);
  const Ints other_free = free_axes(other.rank(), axes.right_batch, axes.right_contracted);
  const std::size_t batch = axes.left_batch.size();
  const DotAxes back{run_of(0, batch), axes.right_batch,
                     run_of(batch + (position == 0 ? own_free.size() : 0), other_free.size()), other_free,
                     without_widening(product.multiplication)};
  cotangent = cast(cotangent, own.dtype());
  const Value result = cotangent_is_left ? dot_general(cotangent, other, back) : swapped_dot(back, cotangent, other);

  Ints places = axes.left_batch;
  places.insert(places.end(), own_free.begin(), own_free.end());
  for (int axis = 0; axis < other.rank(); ++axis) {
    const auto pair = std::ranges::find(axes.right_contracted, axis);
    if (pair != axes.right_contracted.end())
      places.push_back(axes.left_contracted[pair - axes.right_contracted.begin()]);
  }
  return move_axes_to(result, places);
}

std::optional<Value> transpose_linear(Value y, std::size_t position, Value cotangent) {
  const Node node = (*y.graph)[y.id];
  const Values in = operands_of(y);
  const Value x = in[position];
  const bool is_first = position == 0;
  if (const auto reducer = reducer_of(node)) {
    return reducer == Reducer::Sum ? transpose_sum(y, in, position, cotangent) : std::nullopt;
  }
  switch (node.op) {
    case Op::Reshape: return reshape(cotangent, x.shape());
    case Op::Transpose: return transpose_back(cotangent, node.get<Permutation>().axes);
    case Op::Broadcast: return sum_to(cotangent, x.shape());
    case Op::Slice: return among_zeros(cotangent, node.get<Strided>(), x.shape());
    case Op::Pad:
      if (is_first) return slice_at(cotangent, node.get<Strided>(), x.shape());
      return sum_to(with_hole(cotangent, node.get<Strided>(), in[0].shape()), {});
    case Op::Concat: return concat_part(in, node.get<Axis>().axis, position, cotangent);
    case Op::Neg: return -cotangent;
    case Op::Add: return cotangent;
    case Op::Sub: return is_first ? cotangent : -cotangent;
    case Op::Mul: return cotangent * conjugated(in[1 - position]);
    case Op::Div: return is_first ? std::optional(cotangent / conjugated(in[1])) : std::nullopt;
    case Op::Select: return position == 1 ? where(in[0], cotangent, 0) : where(in[0], 0, cotangent);
    case Op::Cast:
    case Op::Real: return cast(cotangent, x.dtype());
    case Op::Imag: return ops::join_parts({scalar_like(cotangent, 0), cotangent});
    case Op::Complex: return ops::unary(is_first ? Op::Real : Op::Imag, cotangent);
    case Op::SetSlice:
      if (is_first) return with_hole(cotangent, node.get<Strided>(), in[1].shape());
      return slice_at(cotangent, node.get<Strided>(), x.shape());
    case Op::Scatter:
      return is_first ? write_indexed(y, cotangent, zeros_like(in[1]), std::nullopt)
                      : transpose_updates(y, x, cotangent);
    case Op::Gather:
      if (const auto placed = transpose_single_reads(y, cotangent)) return placed;
      return write_indexed(y, zeros_like(x), cotangent, Reducer::Sum);
    case Op::Fft: return transpose_fft(node.get<FftKind>(), x, position, cotangent);
    case Op::Dot: {
      // So that the operand's last axis is among the new product's columns.
      const auto& axes = node.get<DotAxes>();
      const bool ends_in_depth =
          std::ranges::count(is_first ? axes.left_contracted : axes.right_contracted, x.rank() - 1) > 0;
      return transpose_dot(axes, in, position, cotangent, ends_in_depth);
    }
    case Op::GroupedDot: return transpose_grouped_dot(node, in, is_first, cast(cotangent, x.dtype()));
    case Op::Convolution:
      return (is_first ? convolution_input : convolution_weights)(node.get<ConvolutionSteps>(), in[0], in[1],
                                                                  cast(cotangent, x.dtype()));
    default: return std::nullopt;
  }
}

}  // namespace fusile::autodiff
