#include "passes/fold_batch_norm.h"

#include <algorithm>
#include <cmath>
#include <map>

#include "graph/rewriter.h"
#include "ops/elementwise.h"
#include "ops/folding.h"
#include "support/dtype.h"

namespace fusile::passes {
namespace {

/// Where the output channels of a contraction are.
struct Channels {
  int weights_operand;
  int weights_axis;
  int result_axis;
};

/// The value `contraction * scale + shift`, with a scale and a shift for each channel.
struct Chain {
  NodeId contraction;
  Channels channels;
  std::vector<double> scale;
  std::vector<double> shift;
};

std::optional<Channels> find_channels(const Graph& graph, const Node& node, const std::vector<bool>& is_constant) {
  if (!is_float(node.type.dtype)) return std::nullopt;
  if (node.op == Op::Convolution && is_constant[node.operands[1]]) return Channels{1, 0, 1};
  if (node.op != Op::Dot) return std::nullopt;
  const auto& axes = node.get<DotAxes>();
  const bool on_right = is_constant[node.operands[1]];
  if (!on_right && !is_constant[node.operands[0]]) return std::nullopt;
  const int operand = on_right ? 1 : 0;
  const std::vector<int>& batch = on_right ? axes.right_batch : axes.left_batch;
  const std::vector<int>& contracted = on_right ? axes.right_contracted : axes.left_contracted;
  if (graph[node.operands[operand]].type.shape.size() != batch.size() + contracted.size() + 1) return std::nullopt;
  int free_axis = 0;
  while (std::ranges::count(batch, free_axis) + std::ranges::count(contracted, free_axis) != 0) ++free_axis;
  return Channels{operand, free_axis, on_right ? node.type.rank() - 1 : static_cast<int>(batch.size())};
}

/// The small constant behind a node, if it varies along `axis` only.
const Array* per_channel_constant(const Graph& graph, NodeId id, int axis) {
  const Node& node = graph[id];
  const Node& source = node.op == Op::Broadcast ? graph[node.operands.front()] : node;
  const auto* literal = std::get_if<Literal>(&source.attributes);
  if (literal == nullptr || !literal->is_small()) return nullptr;
  const int own_axis = axis - (node.type.rank() - source.type.rank());
  return literal->array.size() == (own_axis < 0 ? 1 : literal->array.shape()[own_axis]) ? &literal->array : nullptr;
}

/// `chain`, whose value is the node `end`, taken one step further through `user`.
std::optional<Chain> extend(const Graph& graph, Chain chain, NodeId end, const Node& user) {
  const Op op = user.op;
  // A norm of 16-bit floats computes in float32.
  if (is_half(graph[end].type.dtype)) {
    return op == Op::Cast && user.type.dtype == DType::Float32 ? std::optional(std::move(chain)) : std::nullopt;
  }
  if (op != Op::Add && op != Op::Sub && op != Op::Mul && op != Op::Div) return std::nullopt;
  const bool on_left = user.operands[0] == end;
  if (!on_left && !primitive(op).commutes) return std::nullopt;
  const Array* constant = per_channel_constant(graph, user.operands[on_left ? 1 : 0], chain.channels.result_axis);
  if (constant == nullptr) return std::nullopt;
  for (i64 channel = 0; channel < std::ssize(chain.scale); ++channel) {
    const double value = std::get<double>(read_element(*constant, constant->size() == 1 ? 0 : channel));
    double& scale = chain.scale[channel];
    double& shift = chain.shift[channel];
    if (op == Op::Add || op == Op::Sub) {
      shift += op == Op::Add ? value : -value;
    } else {
      scale = op == Op::Mul ? scale * value : scale / value;
      shift = op == Op::Mul ? shift * value : shift / value;
    }
    if (!std::isnormal(static_cast<float>(scale)) || !std::isfinite(static_cast<float>(shift))) return std::nullopt;
  }
  return chain;
}

/// The chains worth folding, by their last node.
std::map<NodeId, Chain> find_chains(const Graph& graph) {
  const std::vector<int> uses = count_uses(graph);
  const std::vector<bool> is_constant = ops::find_fixed(graph);
  std::vector<std::optional<NodeId>> only_user(graph.size());
  for (NodeId id = 0; id < graph.size(); ++id) {
    for (const NodeId operand : graph[id].operands) {
      if (uses[id] != 0 && uses[operand] == 1) only_user[operand] = id;
    }
  }
  std::map<NodeId, Chain> chains;
  for (NodeId id = 0; id < graph.size(); ++id) {
    const auto channels = only_user[id] ? find_channels(graph, graph[id], is_constant) : std::nullopt;
    if (!channels) continue;
    const i64 count = graph[id].type.shape[channels->result_axis].constant_part();
    Chain chain{id, *channels, std::vector<double>(count, 1), std::vector<double>(count, 0)};
    NodeId end = id;
    for (; only_user[end]; end = *only_user[end]) {
      auto longer = extend(graph, chain, end, graph[*only_user[end]]);
      if (!longer) break;
      chain = std::move(*longer);
    }
    // One scale for all channels costs an epilogue next to nothing, and is not worth a copy of the weights.
    const bool varies = std::ranges::adjacent_find(chain.scale, std::not_equal_to()) != chain.scale.end();
    if (varies) chains.emplace(end, std::move(chain));
  }
  return chains;
}

ops::Value along_axis(const std::vector<double>& values, ops::Value like, int axis) {
  std::vector<i64> shape(like.rank(), 1);
  shape[axis] = std::ssize(values);
  const Array array(like.dtype(), shape);
  for (i64 i = 0; i < array.size(); ++i) write_element(array, i, values[i]);
  return ops::constant(*like.graph, array);
}

/// `contraction` is the chain's, with its operands in `graph`.
NodeId fold(Graph& graph, const Chain& chain, Node contraction) {
  // 16-bit weights would be rounded a second time, so there the scale stays behind the product.
  const bool scales_weights = !is_half(contraction.type.dtype);
  if (scales_weights) {
    NodeId& operand = contraction.operands[chain.channels.weights_operand];
    const ops::Value weights{&graph, operand};
    operand = (weights * along_axis(chain.scale, weights, chain.channels.weights_axis)).id;
  }
  ops::Value scaled = ops::widen({&graph, graph.add(std::move(contraction))});
  if (!scales_weights) scaled = scaled * along_axis(chain.scale, scaled, chain.channels.result_axis);
  if (std::ranges::count(chain.shift, 0.0) == std::ssize(chain.shift)) return scaled.id;
  return (scaled + along_axis(chain.shift, scaled, chain.channels.result_axis)).id;
}

}  // namespace

Graph fold_batch_norm(const Graph& graph) {
  const std::map<NodeId, Chain> chains = find_chains(graph);
  std::vector<NodeId> copies(graph.size());
  return rewrite(graph, [&](Graph& target, Node node, NodeId original) {
    const auto found = chains.find(original);
    if (found == chains.end()) return copies[original] = target.add(std::move(node));
    return fold(target, found->second, target[copies[found->second.contraction]]);
  });
}

}  // namespace fusile::passes
