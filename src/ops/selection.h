// Which elements of a tensor some indices select: what a gather reads, and a scatter writes.
#pragma once

#include <vector>

#include "ops/value.h"

namespace fusile::ops {

struct Selection {
  /// Of the selected elements.
  Shape shape;
  GatherAxes axes;
  /// One for each indexed axis, in order. They broadcast to `shape`.
  std::vector<Value> indices;
};

/// The axes of `indices` take the place of `axis`.
Selection select_slices(Value x, Value indices, i64 axis);
/// The shape is that of `indices`, whose other axes are no longer than those of `x`.
Selection select_along_axis(Value x, Value indices, i64 axis);
/// The last axis of `indices` holds coordinates into `axes` or, if there are none, into the axes of `x` that follow the
/// shared batch axes. The other axes of `indices` come first.
Selection select_points(Value x, Value indices, i64 batch_rank, const Axes& axes = {});

/// Adds a Gather or a Scatter, whose operands are `data` and then the indices.
Value emit_indexed(Op op, const std::vector<Value>& data, const Selection& selection);

}  // namespace fusile::ops
