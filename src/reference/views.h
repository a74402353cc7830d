// The primitives that move elements without changing them.
#pragma once

#include "graph/graph.h"
#include "reference/tensor.h"

namespace fusile::reference {

Tensor iota(const Extents& shape, int axis);
Tensor transpose(const Tensor& source, std::span<const int> axes);
Tensor broadcast(const Tensor& source, const Extents& shape);
Tensor slice(const Tensor& source, const Extents& starts, const Extents& steps, const Extents& shape);
Tensor pad(const Tensor& source, const Tensor& fill, const Extents& starts, const Extents& steps, const Extents& shape);
Tensor concat(Operands parts, int axis, const Extents& shape);

Tensor set_slice(Tensor data, const Tensor& updates, const Extents& starts, const Extents& steps);

// These throw an Error that names `node` if an index is out of range.

Tensor gather(const Node& node, const Tensor& data, Operands indices);
/// Of several updates of one element, the last wins, unless `node` combines them.
Tensor scatter(const Node& node, Tensor data, const Tensor& updates, Operands indices);

}  // namespace fusile::reference
