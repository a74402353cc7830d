// The layers and losses of neural networks, on lazy tensors. Those that the graph builder has too mean the same.
#pragma once

#include <cstdint>
#include <optional>

#include "fusile/tensor.h"

namespace fusile {

FUSILE_API Tensor relu(const Tensor& x);
FUSILE_API Tensor sigmoid(const Tensor& x);
FUSILE_API Tensor silu(const Tensor& x);
FUSILE_API Tensor softplus(const Tensor& x);
/// With `approximate`, by a hyperbolic tangent.
FUSILE_API Tensor gelu(const Tensor& x, bool approximate = false);
/// Zeroes each element with the probability `rate`, and scales the others to keep the mean.
FUSILE_API Tensor dropout(const Tensor& x, double rate, const Tensor& key);

// The norms have no scale and no bias of their own: multiply and add, and they fuse.

FUSILE_API Tensor softmax(const Tensor& x, const AxisSet& axes = -1);
FUSILE_API Tensor log_softmax(const Tensor& x, const AxisSet& axes = -1);
FUSILE_API Tensor layer_norm(const Tensor& x, const AxisSet& axes = -1, double epsilon = 1e-5);
FUSILE_API Tensor rms_norm(const Tensor& x, const AxisSet& axes = -1, double epsilon = 1e-5);
FUSILE_API Tensor group_norm(const Tensor& x, std::int64_t groups, double epsilon = 1e-5);
/// By the statistics of `x` itself, over all axes but the second.
FUSILE_API Tensor batch_norm(const Tensor& x, double epsilon = 1e-5);

struct AttentionOptions {
  /// Bools say which keys a query sees, and floats are added to the scores. A query that sees none gives zeros.
  std::optional<Tensor> mask;
  /// Query `i` sees the keys up to `i`.
  bool causal = false;
  /// By default 1 / √width.
  std::optional<double> scale;
  /// Of the weights. It needs a key.
  double dropout = 0;
  std::optional<Tensor> key;
};

/// Each is [..., heads, length, width]. Neighbouring heads of queries may share one of keys and values.
FUSILE_API Tensor attention(const Tensor& queries, const Tensor& keys, const Tensor& values,
                            const AttentionOptions& options = {});

FUSILE_API Tensor conv(const Tensor& x, const Tensor& weights, const Sliding& sliding = {}, std::int64_t groups = 1);
FUSILE_API Tensor conv_transpose(const Tensor& x, const Tensor& weights, const Sliding& sliding = {},
                                 std::int64_t groups = 1);
FUSILE_API Tensor pool(const Tensor& x, Pooling kind, const Extents& window, const Sliding& sliding = {},
                       bool ceil_mode = false);

enum class Resampling : std::uint8_t { Nearest, Linear, Cubic };

/// Gives the last axes these sizes, as PyTorch's `interpolate` does.
FUSILE_API Tensor resize(const Tensor& x, const Extents& sizes, Resampling method = Resampling::Linear,
                         bool align_corners = false);

FUSILE_API Tensor quantize(const Tensor& x, const Tensor& scale, const Tensor& zero_point, std::int64_t axis = -1,
                           std::int64_t block_size = 0);
FUSILE_API Tensor dequantize(const Tensor& x, const Tensor& scale, const std::optional<Tensor>& zero_point = {},
                             std::int64_t axis = -1, std::int64_t block_size = 0);

// A loss has a value for each example; take their mean. 16-bit floats give float32.

/// The classes lie along the last axis. `labels` holds each row's class, or a probability for each class.
FUSILE_API Tensor cross_entropy(const Tensor& logits, const Tensor& labels);
FUSILE_API Tensor binary_cross_entropy(const Tensor& logits, const Tensor& labels);
FUSILE_API Tensor squared_error(const Tensor& predictions, const Tensor& targets);
/// Half the squared error up to `delta`, and linear beyond.
FUSILE_API Tensor huber_loss(const Tensor& predictions, const Tensor& targets, double delta = 1);

}  // namespace fusile
