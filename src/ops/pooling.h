// Reductions over sliding windows, on the last axes of a tensor.
#pragma once

#include <vector>

#include "ops/views.h"

namespace fusile::ops {

/// How a window slides along one axis.
struct WindowAxis {
  Expr size = 1;
  i64 stride = 1;
  i64 dilation = 1;
  Padding padding;
  /// Keeps a last window that overhangs the padding, unless it would start in the padding. For pooling only.
  bool ceil_mode = false;

  /// From the window's first element to its last.
  [[nodiscard]] Expr span() const { return ((size - 1) * dilation) + 1; }
};

/// The padding is the reducer's identity.
Value pool(Value x, Reducer reducer, const std::vector<WindowAxis>& window);

/// The overhang of `ceil_mode` is never counted.
Value average_pool(Value x, const std::vector<WindowAxis>& window, bool count_padding);

}  // namespace fusile::ops
