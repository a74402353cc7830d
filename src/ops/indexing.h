// Positions as tensors, and reading a tensor at such positions. A negative index counts from the end.
#pragma once

#include <cstdint>
#include <vector>

#include "ops/views.h"

namespace fusile::ops {

/// int64: each element's position along `axis`.
Value iota(Graph& graph, const Shape& shape, i64 axis = 0);
/// int64: from `start` up to, but not including, `stop`.
Value arange(Graph& graph, const Expr& start, const Expr& stop, i64 step = 1);
/// int64: column − row, for each element of a matrix.
Value diagonal_numbers(Graph& graph, const Expr& rows, const Expr& columns);

/// int64, for indices that must not be negative. A gather would count one from the end, so it is moved out of range.
Value from_start(Value indices, const Expr& extent);

/// The axes of `indices` take the place of `axis`.
Value take(Value x, Value indices, i64 axis);
/// The result has the shape of `indices`, whose other axes are no longer than those of `x`.
Value take_along_axis(Value x, Value indices, i64 axis);
/// The last axis of `indices` holds coordinates into the axes of `x` that follow the shared batch axes.
Value gather_nd(Value x, Value indices, i64 batch_rank = 0);

enum class Border : std::uint8_t { Edge, Reflect, Wrap };

/// Pads the last `padding.size()` axes with elements of `x`, after cropping by the negative amounts.
Value pad(Value x, const std::vector<Padding>& padding, Border border);

}  // namespace fusile::ops
