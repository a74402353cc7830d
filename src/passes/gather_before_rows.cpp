#include "passes/gather_before_rows.h"

#include <algorithm>

#include "graph/rewriter.h"
#include "passes/repeated_nodes.h"

namespace fusile::passes {
namespace {

// Of the arithmetic that a gather passes, which bounds the recursion.
constexpr int kMostSteps = 8;

/// Whether a gather picks one element along one axis, and keeps all other axes whole and in place.
bool picks_from_rows(const Graph& graph, const Node& gather) {
  const std::vector<int>& axes = gather.get<GatherAxes>().result_axes;
  const auto picked = static_cast<int>(std::ranges::find(axes, GatherAxes::kIndexed) - axes.begin());
  if (gather.operands.size() != 2 || picked == std::ssize(axes)) return false;
  Shape shape = graph[gather.operands.front()].type.shape;
  shape[picked] = 1;
  for (int axis = 0; axis < std::ssize(axes); ++axis) {
    if (axis != picked && axes[axis] != axis) return false;
  }
  return shape == gather.type.shape;
}

bool is_elementwise(const Node& node, std::size_t operands) {
  return class_of(node.op) == OpClass::Elementwise && node.operands.size() == operands;
}

NodeId add_gather(Graph& graph, Node gather, int steps) {
  Node arithmetic = graph[gather.operands.front()];
  if (steps > 0 && is_elementwise(arithmetic, 1)) {
    gather.operands.front() = arithmetic.operands.front();
    arithmetic.operands.front() = add_gather(graph, std::move(gather), steps - 1);
    return add_repeated(graph, std::move(arithmetic));
  }
  if (steps == 0 || !is_elementwise(arithmetic, 2)) return graph.add(std::move(gather));
  const auto is_of_row = [&](NodeId id) {
    return graph[id].op == Op::Broadcast && graph[graph[id].operands.front()].type.shape == gather.type.shape;
  };
  if (std::ranges::count_if(arithmetic.operands, is_of_row) != 1) return graph.add(std::move(gather));
  for (NodeId& operand : arithmetic.operands) {
    gather.operands.front() = operand;
    operand = is_of_row(operand) ? graph[operand].operands.front() : add_gather(graph, gather, steps - 1);
  }
  return add_repeated(graph, std::move(arithmetic));
}

bool is_shared(const Graph& graph, const std::vector<int>& uses, NodeId arithmetic) {
  while (uses[arithmetic] == 1 && is_elementwise(graph[arithmetic], 1)) arithmetic = graph[arithmetic].operands.front();
  const auto is_shared_row_value = [&](NodeId id) {
    return graph[id].op == Op::Broadcast && uses[graph[id].operands.front()] > 1;
  };
  return uses[arithmetic] > 1 || std::ranges::any_of(graph[arithmetic].operands, is_shared_row_value);
}

}  // namespace

Graph gather_before_rows(const Graph& graph, bool only_if_shared) {
  const std::vector<int> uses = count_uses(graph);
  return rewrite(graph, [&](Graph& target, Node node, NodeId original) {
    const bool picks = node.op == Op::Gather && picks_from_rows(target, node) &&
                       (!only_if_shared || is_shared(graph, uses, graph[original].operands.front()));
    return picks ? add_gather(target, std::move(node), kMostSteps) : target.add(std::move(node));
  });
}

}  // namespace fusile::passes
