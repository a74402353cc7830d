#include "passes/legalize/pad_channels.h"

#include <algorithm>

#include "graph/rewriter.h"
#include "ops/elementwise.h"
#include "ops/views.h"
#include "support/dtype.h"

namespace fusile::passes {
namespace {

constexpr i64 kVectorChannels = 8;

i64 missing_channels(const Graph& graph, const Node& convolution) {
  const Type& weights = graph[convolution.operands[1]].type;
  const auto& steps = convolution.get<ConvolutionSteps>();
  const std::optional<i64> channels = weights.shape[1].as_constant();
  if (!is_half(weights.dtype) || steps.groups != 1 || !channels) return 0;
  // Patches that do not overlap are read only once, so a copy gains nothing.
  const auto window = std::span(weights.shape).subspan(2);
  if (std::ranges::equal(window, steps.strides, [](const Expr& size, i64 stride) { return size == stride; })) return 0;
  return (kVectorChannels - (*channels % kVectorChannels)) % kVectorChannels;
}

}  // namespace

Graph pad_channels(const Graph& graph) {
  return rewrite(graph, [](Graph& target, Node node, NodeId) {
    if (const i64 missing = node.op == Op::Convolution ? missing_channels(target, node) : 0; missing > 0) {
      for (NodeId& operand : node.operands) {
        const ops::Value value{&target, operand};
        std::vector<ops::Padding> padding(value.rank() - 1);
        padding.front().high = missing;
        operand = ops::pad(value, padding, ops::scalar_like(value, 0)).id;
      }
    }
    return target.add(std::move(node));
  });
}

}  // namespace fusile::passes
