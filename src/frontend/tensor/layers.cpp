// The functions of fusile/layers.h.
#include "fusile/layers.h"

#include <cmath>

#include "frontend/kinds.h"
#include "frontend/tensor/arguments.h"
#include "frontend/tensor/function.h"
#include "frontend/tensor/promotion.h"
#include "ops/attention.h"
#include "ops/losses.h"
#include "ops/nearest.h"
#include "ops/ops.h"
#include "ops/quantization.h"
#include "ops/random.h"
#include "ops/standardizing.h"

namespace fusile {
namespace {

using lazy::Role;
using lazy::RuleCall;

Tensor inexact_map(std::string_view name, const Tensors& operands, lazy::Rule rule, std::vector<i64> fixed = {}) {
  return lazy::enqueue({.name = name, .role = Role::Elementwise, .fixed = std::move(fixed)},
                       lazy::promoted_to_inexact(operands), rule);
}

/// In the type that arithmetic on `x` is done in.
Tensor number_for(const Tensor& x, double number) { return lazy::convert(number, arithmetic_type(x.dtype())); }

/// Its second operand is the epsilon.
Tensor normalization(std::string_view name, const Tensor& x, double epsilon, const Axes& integers, lazy::Rule rule) {
  const Tensor real = lazy::as_inexact(x);
  return lazy::enqueue({.name = name, .fixed = integers}, {real, number_for(real, epsilon)}, rule);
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

std::vector<ops::WindowAxis> read_window(const RuleCall& in, std::size_t first, bool ceil_mode = false) {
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

/// The operands that `dropout_at` reads. The factor keeps the mean.
Tensors dropout_operands(const Tensor& x, double rate, const Tensor& key) {
  return {lazy::convert(rate, DType::Float32), number_for(x, rate < 1 ? 1 / (1 - rate) : 1), key};
}

ops::Dropout dropout_at(const RuleCall& in, std::size_t first) {
  return {in[first], in[first + 1], ops::key_from(in[first + 2])};
}

/// The scores stay on chip only if the heads are known to be narrow, and to share keys in a fixed way.
void pin_heads(ops::Value x) {
  if (x.rank() > 0) x.sizes().pin(x.size(-1));
  if (x.rank() > 3) x.sizes().pin(x.size(-3));
}

}  // namespace

Tensor sigmoid(const Tensor& x) {
  return inexact_map("sigmoid", {x}, [](const RuleCall& in) { return sigmoid(in[0]); });
}
Tensor silu(const Tensor& x) {
  return inexact_map("silu", {x}, [](const RuleCall& in) { return silu(in[0]); });
}
Tensor softplus(const Tensor& x) {
  return inexact_map("softplus", {x}, [](const RuleCall& in) { return softplus(in[0]); });
}

Tensor gelu(const Tensor& x, bool approximate) {
  return inexact_map("gelu", {x},
                     [](const RuleCall& in) { return in.integer(0) != 0 ? gelu_tanh(in[0]) : gelu(in[0]); },
                     {i64{approximate}});
}

Tensor dropout(const Tensor& x, double rate, const Tensor& key) {
  check_rate(rate, "dropout");
  const Tensor real = lazy::as_inexact(x);
  const Tensors how = dropout_operands(real, rate, lazy::as_key(key, "dropout"));
  if (rate == 0) return real;
  return lazy::enqueue({.name = "dropout", .role = Role::Elementwise}, lazy::joined({real}, how),
                       [](const RuleCall& in) { return ops::dropout(in[0], dropout_at(in, 1)); });
}

Tensor softmax(const Tensor& x, const AxisSet& axes) {
  return lazy::enqueue({.name = "softmax", .fixed = lazy::axes_of(axes, x)}, {lazy::as_inexact(x)},
                       [](const RuleCall& in) { return softmax(in[0], in.integers()); });
}

Tensor log_softmax(const Tensor& x, const AxisSet& axes) {
  return lazy::enqueue({.name = "log_softmax", .fixed = lazy::axes_of(axes, x)}, {lazy::as_inexact(x)},
                       [](const RuleCall& in) { return log_softmax(in[0], in.integers()); });
}

Tensor layer_norm(const Tensor& x, const AxisSet& axes, double epsilon) {
  return normalization("layer_norm", x, epsilon, lazy::axes_of(axes, x), [](const RuleCall& in) {
    return cast(standardize(in[0], in.integers(), in[1]), in[0].dtype());
  });
}

Tensor rms_norm(const Tensor& x, const AxisSet& axes, double epsilon) {
  return normalization("rms_norm", x, epsilon, lazy::axes_of(axes, x), [](const RuleCall& in) {
    return cast(divide_by_rms(in[0], in.integers(), in[1]), in[0].dtype());
  });
}

Tensor group_norm(const Tensor& x, i64 groups, double epsilon) {
  return normalization("group_norm", x, epsilon, {groups}, [](const RuleCall& in) {
    return cast(standardize_groups(in[0], in.integer(0), in[1]), in[0].dtype());
  });
}

Tensor batch_norm(const Tensor& x, double epsilon) {
  return normalization("batch_norm", x, epsilon, {}, [](const RuleCall& in) {
    if (in[0].rank() < 2) fail("expected [batch, channels, ...], got {}", in.graph.sizes().describe(in[0].shape()));
    return cast(standardize(in[0], lazy::joined({0}, ops::axis_range(2, in[0].rank())), in[1]), in[0].dtype());
  });
}

Tensor attention(const Tensor& queries, const Tensor& keys, const Tensor& values, const AttentionOptions& options) {
  check_rate(options.dropout, "attention");
  if (options.dropout > 0 && !options.key) fail("attention: dropout needs a key");
  Tensors operands = lazy::promoted_to_inexact({queries, keys, values});
  const Tensor first = operands.front();
  if (options.scale) operands.push_back(number_for(first, *options.scale));
  if (options.dropout > 0) {
    operands =
        lazy::joined(operands, dropout_operands(first, options.dropout, lazy::as_key(*options.key, "attention")));
  }
  if (options.mask) operands.push_back(*options.mask);
  const std::vector<i64> fixed{i64{options.mask.has_value()}, i64{options.causal}, i64{options.scale.has_value()},
                               i64{options.dropout > 0}};
  return lazy::enqueue({.name = "attention", .role = Role::Tiled, .fixed = fixed}, std::move(operands),
                       [](const RuleCall& in) {
                         for (const ops::Value x : {in[0], in[1], in[2]}) pin_heads(x);
                         ops::AttentionOptions how{.is_causal = in.integer(1) != 0};
                         if (in.integer(0) != 0) how.mask = in.operands.back();
                         if (in.integer(2) != 0) how.scale = in[3];
                         if (in.integer(3) != 0) how.dropout = dropout_at(in, how.scale ? 4 : 3);
                         return ops::attention(in[0], in[1], in[2], how);
                       });
}

Tensor conv(const Tensor& x, const Tensor& weights, const Sliding& sliding, i64 groups) {
  return convolve("conv", x, weights, sliding, groups,
                  [](const RuleCall& in) { return convolution(in[0], in[1], read_window(in, 1), in.integer(0)); });
}

Tensor conv_transpose(const Tensor& x, const Tensor& weights, const Sliding& sliding, i64 groups) {
  return convolve("conv_transpose", x, weights, sliding, groups, [](const RuleCall& in) {
    return transposed_convolution(in[0], in[1], read_window(in, 1), in.integer(0));
  });
}

Tensor pool(const Tensor& x, Pooling kind, const Extents& window, const Sliding& sliding, bool ceil_mode) {
  const bool averages = kind == Pooling::Mean || kind == Pooling::MeanWithPadding;
  const std::vector<i64> fixed =
      write_window("pool", {static_cast<i64>(kind), i64{ceil_mode}}, sliding, std::ssize(window), window);
  return lazy::enqueue({.name = "pool", .role = Role::Tiled, .fixed = fixed}, {averages ? lazy::as_inexact(x) : x},
                       [](const RuleCall& in) {
                         return pool_as(static_cast<Pooling>(in.integer(0)), in[0],
                                        read_window(in, 2, in.integer(1) != 0));
                       });
}

Tensor resize(const Tensor& x, const Extents& sizes, Resampling method, bool align_corners) {
  if (method == Resampling::Nearest && align_corners) fail("resize: only interpolation aligns corners");
  const auto rule = [](const RuleCall& in) {
    std::vector<ops::ResizedAxis> axes;
    for (const Expr& size : in.sizes) axes.push_back({std::ssize(axes) - std::ssize(in.sizes), size});
    const auto kind = static_cast<Resampling>(in.integer(0));
    if (kind == Resampling::Nearest) {
      ops::Value y = in[0];
      for (const ops::ResizedAxis& axis : axes) y = resize_as_pytorch(y, axis.axis, axis.size);
      return y;
    }
    ops::ResizeMethod how{kind == Resampling::Linear ? ops::Interpolation::Linear : ops::Interpolation::Cubic};
    if (in.integer(1) != 0) how.coordinates = ops::Coordinates::AlignCorners;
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
                       lazy::joined(lazy::promoted_to_inexact({x, scale}), {zero_point}), [](const RuleCall& in) {
                         return ops::quantize(in[0], in[1], in[2], in[2].dtype(), {in.integer(0), in.integer(1)});
                       });
}

Tensor dequantize(const Tensor& x, const Tensor& scale, const std::optional<Tensor>& zero_point, i64 axis,
                  i64 block_size) {
  Tensors operands{x, scale.impl()->is_weak ? lazy::convert(scale, DType::Float32) : scale};
  if (zero_point) operands.push_back(*zero_point);
  return lazy::enqueue({.name = "dequantize", .fixed = {axis, block_size}}, std::move(operands),
                       [](const RuleCall& in) {
                         const auto zero = in.operands.size() > 2 ? std::optional(in[2]) : std::nullopt;
                         return ops::dequantize(in[0], in[1], zero, {in.integer(0), in.integer(1)});
                       });
}

Tensor cross_entropy(const Tensor& logits, const Tensor& labels) {
  return lazy::enqueue({.name = "cross_entropy"}, {lazy::as_inexact(logits), labels},
                       [](const RuleCall& in) { return ops::cross_entropy(in[0], in[1]); });
}

Tensor binary_cross_entropy(const Tensor& logits, const Tensor& labels) {
  return inexact_map("binary_cross_entropy", {logits, labels},
                     [](const RuleCall& in) { return ops::binary_cross_entropy(in[0], in[1]); });
}

Tensor squared_error(const Tensor& predictions, const Tensor& targets) {
  return inexact_map("squared_error", {predictions, targets},
                     [](const RuleCall& in) { return square(widen(in[0]) - widen(in[1])); });
}

Tensor huber_loss(const Tensor& predictions, const Tensor& targets, double delta) {
  if (!(delta > 0)) fail("huber_loss: delta must be positive, got {}", delta);
  Tensors operands = lazy::promoted_to_inexact({predictions, targets});
  operands.push_back(number_for(operands.front(), delta));
  return lazy::enqueue({.name = "huber_loss", .role = Role::Elementwise}, std::move(operands),
                       [](const RuleCall& in) { return ops::huber_loss(in[0], in[1], in[2]); });
}

}  // namespace fusile
