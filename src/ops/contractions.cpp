#include "ops/contractions.h"

#include <algorithm>
#include <numeric>
#include <utility>

#include "ops/overlap_add.h"
#include "ops/polyphase.h"

namespace fusile::ops {
namespace {

// Fewer multiplications take less time than the launch that another form of a transposed convolution adds.
constexpr double kLeastWorkToReform = 1 << 18;
// The other forms have two axes for each spatial one, and must leave some for `vmap`.
constexpr std::size_t kMostAxesToReform = 3;

Value with_batch(Value matrices, Shape batch) {
  batch.insert(batch.end(), {matrices.size(-2), matrices.size(-1)});
  return broadcast_to(matrices, batch);
}

Shape batch_of(Value matrices) {
  Shape shape = matrices.shape();
  shape.resize(shape.size() - 2);
  return shape;
}

void require_spatial_rank(Value x, Value weights, std::size_t spatial_rank) {
  if (x.rank() != spatial_rank + 2 || weights.rank() != x.rank()) {
    fail("a convolution over {} axes needs operands of rank {}, got {} and {}", spatial_rank, spatial_rank + 2,
         x.sizes().describe(x.shape()), x.sizes().describe(weights.shape()));
  }
}

/// From [C, O / groups, window…] to [O, C / groups, window…].
Value swap_channels(Value weights, i64 groups) {
  Shape shape = weights.shape();
  Shape grouped = shape;
  grouped[0] = floor_div(shape[0], groups);
  grouped.insert(grouped.begin(), groups);
  shape[0] = grouped[2] * groups;
  shape[1] = grouped[1];
  return reshape(move_axis(reshape(weights, grouped), 1, 2), shape);
}

/// Whether the zeros in and around a transposed convolution's input could cost enough to matter. What is malformed is
/// left to the plain form, which refuses it.
bool is_worth_reforming(Value x, Value weights, const std::vector<WindowAxis>& window) {
  if (window.size() > kMostAxesToReform || !x.sizes().is_equal(x.size(1), weights.size(0))) return false;
  const auto most = [](const Expr& size) { return static_cast<double>(size.bounds().max); };
  double work = most(x.size(0)) * most(weights.size(0)) * most(weights.size(1));
  for (i64 i = 0; i < std::ssize(window); ++i) {
    const Expr& taps = weights.size(i + 2);
    if ((!taps.is_constant() && !x.sizes().has_hints()) || window[i].stride < 1 || window[i].dilation < 1) return false;
    work *= most(taps) * most(x.size(i + 2)) * static_cast<double>(window[i].stride);
  }
  return x.dtype() == weights.dtype() && work >= kLeastWorkToReform;
}

}  // namespace

Value dot_general(Value left, Value right, DotAxes axes) {
  return emit(*left.graph, {.op = Op::Dot, .operands = {left.id, right.id}, .attributes = std::move(axes)});
}

Value matmul(Value left, Value right) {
  SizeEnv& sizes = left.sizes();
  const auto refuse = [&](const char* reason) {
    fail("{}: {} × {}", reason, sizes.describe(left.shape()), sizes.describe(right.shape()));
  };
  if (left.rank() == 0 || right.rank() == 0) refuse("a scalar is no matrix");
  const int right_inner = std::max(right.rank() - 2, 0);
  if (!sizes.is_equal(left.size(-1), right.size(right_inner))) refuse("inner dimensions differ");
  if (left.rank() == 1 || right.rank() <= 2) {
    return dot_general(left, right, {.left_contracted = {left.rank() - 1}, .right_contracted = {right_inner}});
  }
  const Shape batch = broadcast_shapes(sizes, batch_of(left), batch_of(right));
  const int batch_rank = static_cast<int>(batch.size());
  std::vector<int> batch_axes(batch_rank);
  std::iota(batch_axes.begin(), batch_axes.end(), 0);
  left = with_batch(left, batch);
  right = with_batch(right, batch);
  return dot_general(left, right, {batch_axes, batch_axes, {batch_rank + 1}, {batch_rank}});
}

Value convolution(Value x, Value weights, const std::vector<WindowAxis>& window, i64 groups) {
  require_spatial_rank(x, weights, window.size());
  ConvolutionSteps steps{.groups = groups};
  std::vector<Padding> padding;
  for (const WindowAxis& axis : window) {
    steps.strides.push_back(axis.stride);
    steps.dilations.push_back(axis.dilation);
    padding.push_back(axis.padding);
  }
  const Value padded = pad(x, padding, scalar_like(x, 0));
  return emit(*x.graph, {.op = Op::Convolution, .operands = {padded.id, weights.id}, .attributes = std::move(steps)});
}

Value transposed_convolution(Value x, Value weights, std::vector<WindowAxis> window, i64 groups) {
  require_spatial_rank(x, weights, window.size());
  if (groups < 1 || !weights.sizes().is_equal(mod(weights.size(0), groups), 0)) {
    fail("the weights {} do not divide into {} groups", weights.sizes().describe(weights.shape()), groups);
  }
  if (is_worth_reforming(x, weights, window)) {
    if (const auto added = convolve_by_overlap_add(x, weights, window, groups)) return *added;
    const auto is_strided = [](const WindowAxis& axis) { return axis.stride > 1; };
    if (std::ranges::any_of(window, is_strided)) return convolve_by_phases(x, weights, window, groups);
  }
  weights = swap_channels(weights, groups);
  for (i64 i = 0; i < std::ssize(window); ++i) {
    WindowAxis& axis = window[i];
    axis.size = weights.size(i + 2);
    const Expr reach = axis.span() - 1;
    axis.padding = {reach - axis.padding.low, reach - axis.padding.high, axis.stride - 1};
    axis.stride = 1;
    weights = flip(weights, i + 2);
  }
  return convolution(x, weights, window, groups);
}

}  // namespace fusile::ops
