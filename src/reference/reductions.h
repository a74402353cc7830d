// The primitives that combine many elements into one. `shape` is the result's.
#pragma once

#include "graph/graph.h"
#include "reference/tensor.h"

namespace fusile::reference {

Tensor reduce(const Tensor& source, const Reduction& reduction, const Extents& shape);
Tensor scan(Tensor source, const Reduction& reduction);
/// `sizes` holds the values of `window.sizes`.
Tensor window_reduce(const Tensor& source, const Window& window, const Extents& sizes, const Extents& shape);
Tensor dot(const Tensor& left, const Tensor& right, const DotAxes& axes, const Extents& shape);
Tensor grouped_dot(const Node& node, const Tensor& left, const Tensor& right, const Tensor& ends, const Extents& shape);
Tensor convolution(const Tensor& image, const Tensor& weights, const ConvolutionSteps& steps, const Extents& shape);

}  // namespace fusile::reference
