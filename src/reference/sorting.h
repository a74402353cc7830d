// The primitives that put keys in order, and that work on what is in order.
#pragma once

#include "graph/graph.h"
#include "reference/tensor.h"

namespace fusile::reference {

Tensor sort(const Tensor& keys);
Tensor search(const Tensor& sorted, const Tensor& wanted);
/// Throws an Error that names `node` if the offsets descend, or leave the axis.
Tensor segment(const Node& node, const Tensor& source, const Tensor& offsets, const Extents& shape);

}  // namespace fusile::reference
