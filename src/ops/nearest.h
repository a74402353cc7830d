// Which element nearest-neighbour resizing picks. A tie shows the last bit of a position, so the arithmetic matters.
#pragma once

#include "ops/resize.h"

namespace fusile::ops {

/// int64, and not clamped: by ONNX's formulas, exactly. A scale stands for the simplest fraction that rounds to it, so
/// 0.6f is 3/5. The axis has no crop.
Value nearest_positions(Graph& graph, const Expr& size, const ResizedAxis& axis, const ResizeMethod& method);

/// As PyTorch's "nearest": element `floor(i × (old size / new size))`, in float32.
Value resize_as_pytorch(Value x, i64 axis, const Expr& size);

}  // namespace fusile::ops
