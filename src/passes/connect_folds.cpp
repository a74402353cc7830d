#include "passes/connect_folds.h"

#include <algorithm>
#include <set>

#include "graph/rewriter.h"
#include "graph/views.h"

namespace fusile::passes {
namespace {

/// Sizes and iotas are never in memory themselves.
NodeId stored_operand(Graph& graph, NodeId id) {
  while (graph[id].op == Op::Reshape) id = graph[id].operands.front();
  if (graph[id].op != Op::Sizes && graph[id].op != Op::Iota) return id;
  return graph.add({.op = Op::Reshape, .operands = {id}, .type = graph[id].type});
}

/// Where the steps of a stack lie in `view` of it, if the view changes nothing else.
std::optional<StepAxis> steps_in(const Graph& graph, const Node& view, StepAxis stacked) {
  if (view.op == Op::Slice) {
    const std::vector<i64>& steps = view.get<Strided>().steps;
    const bool is_flip = view.type.shape == graph[view.operands.front()].type.shape && steps[stacked.axis] == -1 &&
                         std::ranges::count(steps, 1) + 1 == std::ssize(steps);
    return is_flip ? std::optional(StepAxis{stacked.axis, !stacked.is_reversed}) : std::nullopt;
  }
  if (view.op != Op::Transpose) return std::nullopt;
  std::vector<int> axes = view.get<Permutation>().axes;
  const auto moved = std::ranges::find(axes, stacked.axis);
  stacked.axis = static_cast<int>(moved - axes.begin());
  // As the last axis, it would give each element of a slice a cache line of its own.
  const bool is_last = std::next(moved) == axes.end();
  axes.erase(moved);
  return !is_last && std::ranges::is_sorted(axes) ? std::optional(stacked) : std::nullopt;
}

}  // namespace

Graph connect_folds(Graph graph) {
  if (!has_primitive(graph, Op::Fold)) return graph;
  const std::vector<int> uses = count_uses(graph);
  std::set<NodeId> reshaped;
  return rewrite(graph, [&](Graph& target, Node node, NodeId original) {
    if (node.op == Op::Fold) {
      for (NodeId& operand : node.operands) operand = stored_operand(target, operand);
    }
    const bool views_result = is_view_of_one(node) && target[node.operands.front()].op == Op::FoldResult &&
                              uses[graph[original].operands.front()] == 1;
    if (!views_result) return target.add(std::move(node));

    Node result = target[node.operands.front()];
    result.type = node.type;
    if (node.op == Op::Reshape) return *reshaped.insert(target.add(std::move(result))).first;
    auto& [position, stacked] = std::get<FoldOutput>(result.attributes);
    const bool is_stack = position >= std::ssize(target[result.operands.front()].get<FoldSteps>().start->outputs());
    const auto moved =
        is_stack && !reshaped.contains(node.operands.front()) ? steps_in(target, node, stacked) : std::nullopt;
    if (moved) stacked = *moved;
    return target.add(moved ? std::move(result) : std::move(node));
  });
}

}  // namespace fusile::passes
