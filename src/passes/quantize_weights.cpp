#include "passes/quantize_weights.h"

#include <algorithm>

#include "graph/dequantization.h"
#include "graph/rewriter.h"
#include "ops/blocks.h"
#include "ops/folding.h"
#include "ops/ops.h"
#include "ops/quantization.h"

namespace fusile::passes {
namespace {

using ops::Value;

constexpr i64 kBlockSize = 32;

/// Rounded to the weights' type before it is used, and never zero.
Value usable_scale(Value scale, DType dtype) {
  scale = cast(scale, dtype);
  return where(equal(scale, 0), 1, scale);
}

Value as_int8(Value weights, int axis) {
  const Value scale = usable_scale(reduce(abs(widen(weights)), Reducer::Max, {axis}) / INT8_MAX, weights.dtype());
  return cast(cast(unary(Op::Round, widen(weights) / widen(scale)), DType::Int8), weights.dtype()) * scale;
}

/// The weight of a block that is furthest from zero becomes -8, so that all sixteen values are in use.
Value as_int4(Value weights, int axis) {
  const Value blocks = widen(in_blocks(weights, axis, kBlockSize, 0.0));
  const Value highest = squeeze(reduce(blocks, Reducer::Max, {axis + 1}), {axis + 1});
  const Value lowest = squeeze(reduce(blocks, Reducer::Min, {axis + 1}), {axis + 1});
  const Value scale = usable_scale(where(greater(highest, -lowest), highest, lowest) / -8, weights.dtype());

  const Value zero_point = ops::scalar(*weights.graph, DType::UInt8, i64{8});
  const Value quantized = quantize(weights, scale, zero_point, DType::UInt4, {axis, kBlockSize});
  // The mask tells the packer that four bits will do.
  return dequantize(binary(Op::And, quantized, 15), scale, zero_point, {axis, kBlockSize});
}

}  // namespace

Graph quantize_weights(const Graph& graph, Quantize quantize) {
  const std::vector<bool> is_constant = ops::find_fixed(graph);
  const std::vector<bool> is_quantized = find_dequantization(graph);
  return rewrite(graph, [&](Graph& target, Node node, NodeId original) {
    const auto* axes = std::get_if<DotAxes>(&node.attributes);
    if (axes == nullptr || axes->left_contracted.size() != 1 || is_constant[original])
      return target.add(std::move(node));
    for (const int side : {0, 1}) {
      const NodeId operand = graph[original].operands[side];
      const Type& type = graph[operand].type;
      if (!is_constant[operand] || is_quantized[operand] || arithmetic_type(type.dtype) != DType::Float32 ||
          type.rank() == kMaxRank || ops::small_count(type.shape, ops::kMaxFoldedElements)) {
        continue;
      }
      const int axis = (side == 0 ? axes->left_contracted : axes->right_contracted).front();
      const Value weights{&target, node.operands[side]};
      node.operands[side] = (quantize == Quantize::Int8 ? as_int8(weights, axis) : as_int4(weights, axis)).id;
    }
    return target.add(std::move(node));
  });
}

}  // namespace fusile::passes
