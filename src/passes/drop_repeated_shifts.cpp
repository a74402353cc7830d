#include "passes/drop_repeated_shifts.h"

#include <algorithm>

#include "graph/rewriter.h"
#include "graph/views.h"
#include "ops/ops.h"

namespace fusile::passes {
namespace {

/// If the node is `op(x, reducer(x))`, with the second broadcast: that reduction.
std::optional<NodeId> own_reduction(const Graph& graph, NodeId id, Op op, Reducer reducer) {
  const Node& node = graph[id];
  if (node.op != op || graph[node.operands[1]].op != Op::Broadcast) return std::nullopt;
  const NodeId found = graph[node.operands[1]].operands.front();
  const bool matches = graph[found].op == Op::Reduce && reducer_of(graph[found]) == reducer &&
                       graph[found].operands[0] == node.operands[0];
  return matches ? std::optional(found) : std::nullopt;
}

struct ShiftedSoftmax {
  NodeId row_sum;
  NodeId unshifted;
};

std::optional<ShiftedSoftmax> as_shifted_softmax(const Graph& graph, NodeId id) {
  const std::optional<NodeId> row_sum = own_reduction(graph, id, Op::Div, Reducer::Sum);
  if (!row_sum || graph[graph[id].operands[0]].op != Op::Exp) return std::nullopt;
  NodeId logits = graph[graph[id].operands[0]].operands[0];
  for (int shift = 0; shift < 2; ++shift) {
    if (is_widening_cast(graph, graph[logits])) logits = graph[logits].operands[0];
    const std::optional<NodeId> row_max = own_reduction(graph, logits, Op::Sub, Reducer::Max);
    if (!row_max || graph[*row_max].get<Reduction>().axes != graph[*row_sum].get<Reduction>().axes) return std::nullopt;
    logits = graph[logits].operands[0];
  }
  return ShiftedSoftmax{*row_sum, logits};
}

}  // namespace

Graph drop_repeated_shifts(Graph graph) {
  const std::vector<int> uses = count_uses(graph);
  std::vector<bool> repeats(graph.size());
  for (NodeId id = 0; id < graph.size(); ++id) {
    const std::optional<ShiftedSoftmax> softmax = as_shifted_softmax(graph, id);
    // A backward pass that reads the statistics would keep the old ones alive.
    repeats[id] = softmax && uses[softmax->row_sum] == 1;
  }
  if (std::ranges::count(repeats, true) == 0) return graph;
  return rewrite(graph, [&](Graph& target, Node node, NodeId original) {
    const ops::Value y{&target, target.add(std::move(node))};
    const auto softmax = repeats[original] ? as_shifted_softmax(target, y.id) : std::nullopt;
    if (!softmax) return y.id;
    const std::vector<int> axes = target[softmax->row_sum].get<Reduction>().axes;
    return ops::softmax(ops::cast({&target, softmax->unshifted}, y.dtype()), {axes.begin(), axes.end()}).id;
  });
}

}  // namespace fusile::passes
