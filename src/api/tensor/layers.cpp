// The functions of fusile/layers.h.
#include "fusile/layers.h"

#include <array>
#include <cmath>

#include "api/kinds.h"
#include "api/tensor/arguments.h"
#include "api/tensor/function.h"
#include "api/tensor/promotion.h"
#include "ops/attention.h"
#include "ops/losses.h"
#include "ops/ops.h"
#include "ops/quantization.h"
#include "ops/random.h"

namespace fusile {
namespace {

using lazy::as_fixed;
using lazy::Role;
using lazy::Step;

Tensor map(std::string_view name, const Tensors& operands, lazy::Rule rule, std::vector<i64> fixed = {}) {
  return lazy::enqueue({.name = name, .role = Role::Elementwise, .fixed = std::move(fixed)},
                       lazy::promoted_to_inexact(operands), rule);
}

/// Its attributes are the epsilon, and then `integers`.
Tensor normalization(std::string_view name, const Tensor& x, double epsilon, const Axes& integers, lazy::Rule rule) {
  return lazy::enqueue({.name = name, .fixed = lazy::joined({as_fixed(epsilon)}, integers)}, {lazy::as_inexact(x)},
                       rule);
}

constexpr std::size_t kNumbersPerAxis = 5;

/// After `first`, the numbers of each axis. `sizes` is empty for a convolution.
std::vector<i64> write_window(std::string_view name, std::vector<i64> first, const Sliding& sliding, i64 count,
                              const Extents& sizes = {}) {
  const auto fixed = [](const Size& size) {
    if (!size.as_constant()) fail("padding cannot be the named size {}", to_string(size));
    return Expr(*size.as_constant());
  };
  try {
    std::size_t i = 0;
    for (const ops::WindowAxis& axis : window_axes(sliding, count, fixed)) {
      first.insert(first.end(), {sizes.empty() ? 1 : sizes[i++], axis.stride, axis.dilation,
                                 axis.padding.low.constant_part(), axis.padding.high.constant_part()});
    }
  } catch (const Error& error) {
    fail("{}: {}", name, error.what());
  }
  return first;
}

std::vector<ops::WindowAxis> read_window(const Step& in, std::size_t first, bool ceil_mode = false) {
  std::vector<ops::WindowAxis> window;
  for (std::size_t i = first; i < in.operation.fixed.size(); i += kNumbersPerAxis) {
    window.push_back(
        {in.integer(i), in.integer(i + 1), in.integer(i + 2), {in.integer(i + 3), in.integer(i + 4)}, ceil_mode});
  }
  return window;
}

Tensor convolve(std::string_view name, const Tensor& x, const Tensor& weights, const Sliding& sliding, i64 groups,
                lazy::Rule rule) {
  return lazy::enqueue(
      {.name = name, .role = Role::Tiled, .fixed = write_window(name, {groups}, sliding, x.ndim() - 2)},
      lazy::promoted({x, weights}), rule);
}

void check_rate(double rate, std::string_view name) {
  if (std::isnan(rate) || rate < 0 || rate > 1)
    fail("{}: the rate of dropout must lie between 0 and 1, got {}", name, rate);
}

/// The scores stay on chip only if the heads are known to be narrow, and to share keys in a fixed way.
void pin_heads(ops::Value x) {
  if (x.rank() > 0) x.sizes().pin(x.size(-1));
  if (x.rank() > 3) x.sizes().pin(x.size(-3));
}

}  // namespace

Tensor relu(const Tensor& x) { return maximum(x, 0); }
Tensor sigmoid(const Tensor& x) {
  return map("sigmoid", {x}, [](const Step& in) { return sigmoid(in[0]); });
}
Tensor silu(const Tensor& x) {
  return map("silu", {x}, [](const Step& in) { return silu(in[0]); });
}
Tensor softplus(const Tensor& x) {
  return map("softplus", {x}, [](const Step& in) { return softplus(in[0]); });
}

Tensor gelu(const Tensor& x, bool approximate) {
  return map("gelu", {x}, [](const Step& in) { return in.integer(0) != 0 ? gelu_tanh(in[0]) : gelu(in[0]); },
             {i64{approximate}});
}

Tensor dropout(const Tensor& x, double rate, const Tensor& key) {
  check_rate(rate, "dropout");
  return lazy::enqueue({.name = "dropout", .role = Role::Elementwise, .fixed = {as_fixed(rate)}},
                       {lazy::as_inexact(x), lazy::as_key(key, "dropout")},
                       [](const Step& in) { return ops::dropout(in[0], in.real(0), ops::key_from(in[1])); });
}

Tensor softmax(const Tensor& x, const AxisSet& axes) {
  return normalization("softmax", x, 0, lazy::axes_of(axes, x),
                       [](const Step& in) { return softmax(in[0], in.integers(1)); });
}

Tensor log_softmax(const Tensor& x, const AxisSet& axes) {
  return normalization("log_softmax", x, 0, lazy::axes_of(axes, x),
                       [](const Step& in) { return log_softmax(in[0], in.integers(1)); });
}

Tensor layer_norm(const Tensor& x, const AxisSet& axes, double epsilon) {
  return normalization("layer_norm", x, epsilon, lazy::axes_of(axes, x),
                       [](const Step& in) { return layer_norm(in[0], in.integers(1), {}, in.real(0)); });
}

Tensor rms_norm(const Tensor& x, const AxisSet& axes, double epsilon) {
  return normalization("rms_norm", x, epsilon, lazy::axes_of(axes, x),
                       [](const Step& in) { return rms_norm(in[0], in.integers(1), {}, in.real(0)); });
}

Tensor group_norm(const Tensor& x, i64 groups, double epsilon) {
  return normalization("group_norm", x, epsilon, {groups},
                       [](const Step& in) { return group_norm(in[0], in.integer(1), {}, in.real(0)); });
}

Tensor batch_norm(const Tensor& x, double epsilon) {
  return normalization("batch_norm", x, epsilon, {}, [](const Step& in) {
    if (in[0].rank() < 2) fail("expected [batch, channels, ...], got {}", in.graph.sizes().describe(in[0].shape()));
    return layer_norm(in[0], lazy::joined({0}, ops::axis_range(2, in[0].rank())), {}, in.real(0));
  });
}

Tensor attention(const Tensor& queries, const Tensor& keys, const Tensor& values, const AttentionOptions& options) {
  check_rate(options.dropout, "attention");
  if (options.dropout > 0 && !options.key) fail("attention: dropout needs a key");
  Tensors operands = lazy::promoted_to_inexact({queries, keys, values});
  if (options.dropout > 0) operands.push_back(lazy::as_key(*options.key, "attention"));
  if (options.mask) operands.push_back(*options.mask);
  const std::vector<i64> fixed{i64{options.mask.has_value()}, i64{options.causal}, i64{options.scale.has_value()},
                               as_fixed(options.scale.value_or(0)), as_fixed(options.dropout)};
  return lazy::enqueue({.name = "attention", .role = Role::Tiled, .fixed = fixed}, std::move(operands),
                       [](const Step& in) {
                         for (const ops::Value x : {in[0], in[1], in[2]}) pin_heads(x);
                         ops::AttentionOptions how{.is_causal = in.integer(1) != 0, .dropout = in.real(4)};
                         if (in.integer(0) != 0) how.mask = in.operands.back();
                         if (in.integer(2) != 0) how.scale = in.real(3);
                         if (how.dropout > 0) how.key = ops::key_from(in[3]);
                         return ops::attention(in[0], in[1], in[2], how);
                       });
}

Tensor conv(const Tensor& x, const Tensor& weights, const Sliding& sliding, i64 groups) {
  return convolve("conv", x, weights, sliding, groups,
                  [](const Step& in) { return convolution(in[0], in[1], read_window(in, 1), in.integer(0)); });
}

Tensor conv_transpose(const Tensor& x, const Tensor& weights, const Sliding& sliding, i64 groups) {
  return convolve("conv_transpose", x, weights, sliding, groups, [](const Step& in) {
    return transposed_convolution(in[0], in[1], read_window(in, 1), in.integer(0));
  });
}

Tensor pool(const Tensor& x, Pooling kind, const Extents& window, const Sliding& sliding, bool ceil_mode) {
  const bool averages = kind == Pooling::Mean || kind == Pooling::MeanWithPadding;
  const std::vector<i64> fixed =
      write_window("pool", {static_cast<i64>(kind), i64{ceil_mode}}, sliding, std::ssize(window), window);
  return lazy::enqueue(
      {.name = "pool", .role = Role::Tiled, .fixed = fixed}, {averages ? lazy::as_inexact(x) : x}, [](const Step& in) {
        return pool_as(static_cast<Pooling>(in.integer(0)), in[0], read_window(in, 2, in.integer(1) != 0));
      });
}

Tensor resize(const Tensor& x, const Extents& sizes, Resampling method, bool align_corners) {
  if (method == Resampling::Nearest && align_corners) fail("resize: only interpolation aligns corners");
  const auto rule = [](const Step& in) {
    constexpr std::array kMethods{ops::Interpolation::Nearest, ops::Interpolation::Linear, ops::Interpolation::Cubic};
    ops::ResizeMethod how{.interpolation = kMethods.at(in.integer(0)), .nearest = ops::Nearest::Floor};
    if (how.interpolation == ops::Interpolation::Nearest) how.coordinates = ops::Coordinates::Asymmetric;
    if (in.integer(1) != 0) how.coordinates = ops::Coordinates::AlignCorners;
    std::vector<ops::ResizedAxis> axes;
    for (const Expr& size : in.sizes) axes.push_back({std::ssize(axes) - std::ssize(in.sizes), size});
    return resize(in[0], axes, how);
  };
  return lazy::enqueue({.name = "resize",
                        .role = Role::Tiled,
                        .fixed = {static_cast<i64>(method), i64{align_corners}},
                        .sizes = lazy::as_extents(sizes, "resize")},
                       {x}, rule);
}

Tensor quantize(const Tensor& x, const Tensor& scale, const Tensor& zero_point, i64 axis, i64 block_size) {
  return lazy::enqueue({.name = "quantize", .fixed = {axis, block_size}},
                       lazy::joined(lazy::promoted_to_inexact({x, scale}), {zero_point}), [](const Step& in) {
                         return ops::quantize(in[0], in[1], in[2], in[2].dtype(), {in.integer(0), in.integer(1)});
                       });
}

Tensor dequantize(const Tensor& x, const Tensor& scale, const std::optional<Tensor>& zero_point, i64 axis,
                  i64 block_size) {
  Tensors operands{x, scale.impl()->is_weak ? lazy::convert(scale, DType::Float32) : scale};
  if (zero_point) operands.push_back(*zero_point);
  return lazy::enqueue({.name = "dequantize", .fixed = {axis, block_size}}, std::move(operands), [](const Step& in) {
    const auto zero = in.operands.size() > 2 ? std::optional(in[2]) : std::nullopt;
    return ops::dequantize(in[0], in[1], zero, {in.integer(0), in.integer(1)});
  });
}

Tensor cross_entropy(const Tensor& logits, const Tensor& labels) {
  return lazy::enqueue({.name = "cross_entropy"}, {lazy::as_inexact(logits), labels},
                       [](const Step& in) { return ops::cross_entropy(in[0], in[1]); });
}

Tensor binary_cross_entropy(const Tensor& logits, const Tensor& labels) {
  return map("binary_cross_entropy", {logits, labels},
             [](const Step& in) { return ops::binary_cross_entropy(in[0], in[1]); });
}

Tensor squared_error(const Tensor& predictions, const Tensor& targets) {
  return map("squared_error", {predictions, targets},
             [](const Step& in) { return square(widen(in[0]) - widen(in[1])); });
}

Tensor huber_loss(const Tensor& predictions, const Tensor& targets, double delta) {
  if (!(delta > 0)) fail("huber_loss: delta must be positive, got {}", delta);
  return map("huber_loss", {predictions, targets},
             [](const Step& in) { return ops::huber_loss(in[0], in[1], in.real(0)); }, {as_fixed(delta)});
}

}  // namespace fusile
