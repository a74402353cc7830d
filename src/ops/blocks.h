#pragma once

#include "ops/views.h"

namespace fusile::ops {

/// Makes two axes of one: the blocks, and the `length` elements of each. The last block is filled up with `fill`.
inline Value in_blocks(Value x, int axis, i64 length, Scalar fill) {
  Shape shape = x.shape();
  const Expr count = ceil_div(shape[axis], length);
  std::vector<Padding> padding(x.rank() - axis);
  padding.front().high = (count * length) - shape[axis];
  shape[axis] = count;
  shape.insert(shape.begin() + axis + 1, length);
  return reshape(pad(x, padding, scalar(*x.graph, x.dtype(), fill)), shape);
}

/// Undoes `in_blocks` of the last axis of `shape`.
inline Value join_blocks(Value blocks, const Shape& shape) {
  Shape filled = shape;
  filled.back() = blocks.size(-2) * blocks.size(-1);
  return narrow(reshape(blocks, filled), -1, 0, shape.back());
}

}  // namespace fusile::ops
