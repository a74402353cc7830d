// The convolution that finds the gradient of another's weights.
#pragma once

#include "graph/graph.h"

namespace fusile {

/// Whether a cotangent slides over the images. The channels of both operands are then their axis 0, and not their
/// axis 1.
inline bool is_weight_gradient(const Graph& graph, const Node& convolution) {
  const auto pixels = [](const Node& node) { return product(std::span(node.type.shape).subspan(2)).bounds().max; };
  return convolution.origin && convolution.origin->is_backward &&
         pixels(graph[convolution.operands[1]]) > pixels(convolution);
}

}  // namespace fusile
