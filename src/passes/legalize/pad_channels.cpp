#include "passes/legalize/pad_channels.h"

#include <algorithm>

#include "graph/narrow_groups.h"
#include "graph/rewriter.h"
#include "graph/weight_gradient.h"
#include "ops/elementwise.h"
#include "ops/views.h"
#include "passes/legalize/product_shapes.h"
#include "support/arithmetic.h"
#include "support/dtype.h"

namespace fusile::passes {
namespace {

// Half a vector: for an image of three colours, copies of 8 bytes beat those of 16 that move twice as much.
constexpr i64 kVectorChannels = 4;
constexpr i64 kTf32PanelChannels = 32;

/// Patches that do not overlap are read only once, so a copy gains nothing.
bool has_overlapping_patches(const Graph& graph, const Node& convolution, bool is_gradient) {
  const auto& steps = convolution.get<ConvolutionSteps>();
  const Shape& filter = is_gradient ? convolution.type.shape : graph[convolution.operands[1]].type.shape;
  return !std::ranges::equal(std::span(filter).subspan(2), is_gradient ? steps.dilations : steps.strides,
                             [](const Expr& size, i64 stride) { return size == stride; });
}

/// TF32 patches reach wgmma only through TMA, which takes those of a padded image in whole panels.
bool suits_tf32_panels(const Graph& graph, const Node& convolution) {
  const i64 channels = graph[convolution.operands[1]].type.shape[1].as_constant().value_or(1);
  return multiplication_of(convolution) == Multiplication::TFloat32 &&
         convolution.get<ConvolutionSteps>().groups == 1 && graph[convolution.operands[0]].op == Op::Pad &&
         !is_weight_gradient(graph, convolution) && 2 * round_up(channels, kTf32PanelChannels) <= 3 * channels;
}

ops::Value with_whole_vectors(ops::Value x, int axis, i64 vector = kVectorChannels) {
  const std::optional<i64> channels = x.size(axis).as_constant();
  if (!channels || *channels % vector == 0) return x;
  std::vector<ops::Padding> padding(x.rank() - axis);
  padding.front().high = vector - (*channels % vector);
  return pad(x, padding, scalar_like(x, 0));
}

NodeId add_padded(Graph& graph, Node convolution, int axis, i64 vector = kVectorChannels) {
  for (NodeId& operand : convolution.operands) operand = with_whole_vectors({&graph, operand}, axis, vector).id;
  const Shape shape = convolution.type.shape;
  const ops::Value padded{&graph, graph.add(std::move(convolution))};
  return narrow(narrow(padded, 0, 0, shape[0]), 1, 0, shape[1]).id;
}

NodeId add_with_padded_groups(Graph& graph, Node convolution) {
  const ops::Value image{&graph, convolution.operands[0]};
  const ops::Value filter{&graph, convolution.operands[1]};
  const i64 channels = filter.size(1).as_constant().value_or(0);
  if (channels > kVectorChannels / 2 && channels % kVectorChannels != 0 && image.rank() < kMaxRank) {
    const i64 groups = convolution.get<ConvolutionSteps>().groups;
    Shape shape = image.shape();
    Shape grouped = shape;
    grouped[1] = channels;
    grouped.insert(grouped.begin() + 1, groups);
    shape[1] = groups * round_up(channels, kVectorChannels);
    convolution.operands = {reshape(with_whole_vectors(reshape(image, grouped), 2), shape).id,
                            with_whole_vectors(filter, 1).id};
  }
  return graph.add(std::move(convolution));
}

}  // namespace

Graph pad_channels(const Graph& graph, const Target& device) {
  return rewrite(graph, [&](Graph& target, Node node, NodeId) {
    if (node.op == Op::Convolution && device.has_tma_and_wgmma && suits_tf32_panels(target, node)) {
      return add_padded(target, std::move(node), 1, kTf32PanelChannels);
    }
    if (node.op != Op::Convolution || !is_half(target[node.operands[1]].type.dtype) ||
        has_narrow_groups(target, node, device)) {
      return target.add(std::move(node));
    }
    const bool is_gradient = is_weight_gradient(target, node);
    const bool has_groups = node.get<ConvolutionSteps>().groups > 1;
    if (!has_overlapping_patches(target, node, is_gradient) || (has_groups && is_gradient))
      return target.add(std::move(node));
    return has_groups ? add_with_padded_groups(target, std::move(node))
                      : add_padded(target, std::move(node), is_gradient ? 0 : 1);
  });
}

}  // namespace fusile::passes
