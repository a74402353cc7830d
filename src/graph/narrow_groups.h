// Grouped convolutions that are computed like depthwise ones: a group would leave most of a GEMM's tile empty, so a
// vector or a warp takes the output channels of several.
#pragma once

#include "graph/graph.h"
#include "graph/weight_gradient.h"
#include "target/target.h"

namespace fusile {

inline bool has_narrow_groups(const Graph& graph, const Node& node, const Target& target) {
  constexpr i64 kWidestGroupOfGpu = 8;
  if (node.op != Op::Convolution || !is_float(node.type.dtype) || is_weight_gradient(graph, node)) return false;
  const Shape& filter = graph[node.operands[1]].type.shape;
  const i64 groups = node.get<ConvolutionSteps>().groups;
  if (target.is_gpu) {
    // Only sliding windows share their loads enough.
    const std::vector<i64>& strides = node.get<ConvolutionSteps>().strides;
    const bool slides = !strides.empty() && filter.back().bounds().min > strides.back();
    return slides && groups >= 4 && filter[0] != groups && filter[0].bounds().max <= groups * kWidestGroupOfGpu &&
           filter[1].bounds().max <= kWidestGroupOfGpu;
  }
  // The inputs of a vector then lie within two.
  const auto has_outputs = [&](i64 count) {
    return filter[0] == groups * count && filter[1].bounds().max <= 2 * count;
  };
  return groups > 1 && (has_outputs(2) || has_outputs(4));
}

}  // namespace fusile
