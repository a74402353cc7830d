#include "ops/folding.h"

#include <algorithm>
#include <unordered_map>
#include <unordered_set>
#include <utility>

#include "graph/folds.h"
#include "graph/type_rules.h"
#include "ops/value.h"
#include "reference/interpreter.h"

namespace fusile::ops {
namespace {

bool is_known(const Node& node) {
  return (node.op == Op::Constant || node.op == Op::Sizes) && !is_complex(node.type.dtype) &&
         small_count(node.type.shape, kMaxFoldedElements);
}

bool has_fixed_attributes(const Node& node) {
  if (const auto* strided = std::get_if<Strided>(&node.attributes)) return fixed_shape(strided->starts).has_value();
  if (const auto* window = std::get_if<Window>(&node.attributes)) return fixed_shape(window->sizes).has_value();
  return true;
}

/// The small Constant or Sizes node behind each operand, if there is one and folding would not inflate them.
std::optional<std::vector<NodeId>> known_leaves(const Graph& graph, const Node& node, i64 count) {
  std::vector<NodeId> leaves;
  bool broadcasts = node.op == Op::Broadcast;
  i64 largest = 0;
  for (NodeId leaf : node.operands) {
    if (graph[leaf].op == Op::Broadcast && small_count(graph[leaf].type.shape, kMaxFoldedElements)) {
      broadcasts = true;
      leaf = graph[leaf].operands.front();
    }
    if (!is_known(graph[leaf])) return std::nullopt;
    largest = std::max(largest, small_count(graph[leaf].type.shape, kMaxFoldedElements).value_or(0));
    leaves.push_back(leaf);
  }
  if (broadcasts && count > largest) return std::nullopt;
  return leaves;
}

/// Of a Constant or Sizes node, or a Broadcast of one.
std::optional<Elements> known_elements(const Graph& graph, const Node& node) {
  if (!works_on_sizes(graph, node)) return std::nullopt;
  if (node.op != Op::Broadcast) return compute_elements(graph, node, {}, Guards::Forbidden);
  const auto source = compute_elements(graph, graph[node.operands.front()], {}, Guards::Forbidden);
  return source ? compute_elements(graph, node, {&*source, 1}, Guards::Forbidden) : std::nullopt;
}

std::optional<Value> fold_sizes(Graph& graph, const Node& node, const std::vector<i64>& shape) {
  const DType dtype = node.type.dtype;
  if ((dtype != DType::Int64 && dtype != DType::Bool) || !works_on_sizes(graph, node)) return std::nullopt;
  std::vector<Elements> operands;
  for (const NodeId operand : node.operands) {
    auto elements = known_elements(graph, graph[operand]);
    if (!elements) return std::nullopt;
    operands.push_back(std::move(*elements));
  }
  auto elements = compute_elements(graph, node, operands, Guards::Forbidden);
  if (!elements) return std::nullopt;
  if (dtype == DType::Int64) return from_sizes(graph, std::move(*elements), shape);
  const Array truths(dtype, shape);
  for (i64 i = 0; i < truths.size(); ++i) write_element(truths, i, (*elements)[i].constant_part());
  return constant(graph, truths);
}

std::optional<Value> fold(Graph& graph, Node node) {
  node.type = infer_type(graph, node);
  const auto count = small_count(node.type.shape, kMaxFoldedElements);
  const auto shape = fixed_shape(node.type.shape);
  if (!count || !shape || !has_fixed_attributes(node) || is_complex(node.type.dtype)) return std::nullopt;
  const auto leaves = known_leaves(graph, node, *count);
  if (!leaves) return std::nullopt;
  if (std::ranges::any_of(*leaves, [&](NodeId leaf) { return graph[leaf].op == Op::Sizes; })) {
    return fold_sizes(graph, node, *shape);
  }
  // In a graph of its own, so that the work does not grow with the size of the model.
  Graph scratch(graph.shared_sizes());
  const NodeId copy = copy_with_ancestors(graph, node, scratch);
  const Literal result{evaluate_on_host(scratch, copy)};
  return Value{&graph, graph.add({.op = Op::Constant, .attributes = result, .origin = node.origin})};
}

bool is_fixed_itself(const Node& node) {
  return !needs_run(node) && node.op != Op::Sizes && fixed_shape(node.type.shape) && has_fixed_attributes(node);
}

}  // namespace

std::optional<i64> small_count(const Shape& shape, i64 limit) {
  i64 count = 1;
  for (const Expr& size : shape) {
    if (!size.is_constant() || size.constant_part() > limit) return std::nullopt;
    count *= size.constant_part();
    if (count > limit) return std::nullopt;
  }
  return count;
}

std::vector<NodeId> ancestors(const Graph& graph, std::span<const NodeId> roots,
                              const std::function<bool(const Node&)>& descend) {
  std::unordered_set<NodeId> seen(roots.begin(), roots.end());
  std::vector<NodeId> found(seen.begin(), seen.end());
  for (std::size_t next = 0; next < found.size(); ++next) {
    const Node& node = graph[found[next]];
    if (descend && !descend(node)) continue;
    for (const NodeId operand : node.operands) {
      if (seen.insert(operand).second) found.push_back(operand);
    }
  }
  std::ranges::sort(found);
  return found;
}

bool is_fixed(const Graph& graph, NodeId id) {
  return std::ranges::all_of(ancestors(graph, {&id, 1}, is_fixed_itself),
                             [&](NodeId other) { return is_fixed_itself(graph[other]); });
}

std::vector<bool> find_fixed(const Graph& graph) {
  std::vector<bool> fixed(graph.size());
  for (NodeId id = 0; id < graph.size(); ++id) {
    fixed[id] = is_fixed_itself(graph[id]) &&
                std::ranges::all_of(graph[id].operands, [&](NodeId operand) { return fixed[operand]; });
  }
  return fixed;
}

NodeId copy_with_ancestors(const Graph& from, Node node, Graph& to) {
  std::unordered_map<NodeId, NodeId> copies;
  const auto copy = [&](Node original) {
    for (NodeId& operand : original.operands) operand = copies.at(operand);
    return to.add(std::move(original));
  };
  for (const NodeId id : ancestors(from, node.operands)) copies.emplace(id, copy(from[id]));
  return copy(std::move(node));
}

Array evaluate_on_host(const Graph& graph, NodeId id, std::span<const i64> sizes) {
  return reference::evaluate(graph, {&id, 1}, {}, sizes, reference::Rounding::AtEveryNode).front();
}

Value emit(Graph& graph, Node node) {
  const auto may_be_known = [&](NodeId operand) {
    return is_known(graph[graph[operand].op == Op::Broadcast ? graph[operand].operands.front() : operand]);
  };
  if (!node.operands.empty() && !needs_run(node) && std::ranges::all_of(node.operands, may_be_known)) {
    if (const auto folded = fold(graph, node)) return *folded;
  }
  return {&graph, graph.add(std::move(node))};
}

}  // namespace fusile::ops
