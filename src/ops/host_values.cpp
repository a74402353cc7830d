#include "ops/host_values.h"

#include <algorithm>
#include <bit>
#include <memory>
#include <unordered_map>

#include "graph/folds.h"
#include "ops/elementwise.h"
#include "ops/folding.h"

namespace fusile::ops {
namespace {

bool mentions_sizes(const Node& node) {
  const auto* strided = std::get_if<Strided>(&node.attributes);
  return node.op == Op::Sizes || !fixed_shape(node.type.shape) || (strided != nullptr && !fixed_shape(strided->starts));
}

/// The elements of any integer node, from the reference interpreter: now if they are constant, or else before each run.
Elements derive_elements(const Graph& graph, NodeId id) {
  const std::vector<NodeId> needed = ancestors(graph, {&id, 1});
  for (const NamedNode& input : graph.inputs()) {
    if (std::ranges::binary_search(needed, input.node)) {
      fail("a size or an axis cannot be computed from the values of the input \"{}\" here", input.name);
    }
  }
  const i64 count = graph.sizes().pin(product(graph[id].type.shape));
  if (count > kMaxFoldedElements) fail("expected a short list of sizes, got {} elements", count);
  // With a copy of the SizeEnv, which would otherwise come to own itself through the derivation.
  const auto host_graph = std::make_shared<Graph>(std::make_shared<SizeEnv>(graph.sizes()));
  const NodeId root = copy_with_ancestors(graph, graph[id], *host_graph);
  Elements elements;
  if (std::ranges::none_of(needed, [&](NodeId node) { return mentions_sizes(graph[node]); })) {
    const Array array = evaluate_on_host(*host_graph, root);
    for (i64 i = 0; i < count; ++i) elements.emplace_back(std::get<i64>(read_element(array, i)));
    return elements;
  }
  for (i64 i = 0; i < count; ++i) {
    elements.push_back(graph.sizes().derive([host_graph, root, i](std::span<const i64> sizes) {
      return std::get<i64>(read_element(evaluate_on_host(*host_graph, root, sizes), i));
    }));
  }
  return elements;
}

}  // namespace

bool is_known_on_host(Value x) {
  const Graph& graph = *x.graph;
  return std::ranges::none_of(ancestors(graph, {&x.id, 1}), [&](NodeId id) { return needs_run(graph[id]); });
}

std::vector<Expr> as_sizes(Value x) {
  if (is_float(x.dtype())) fail("expected integers for sizes or axes, got {}", name_of(x.dtype()));
  const Graph& graph = *x.graph;
  if (auto read = graph.size_reader ? graph.size_reader(x.id) : std::nullopt) return std::move(*read);
  const auto is_symbolic = [&](const Node& node) { return works_on_sizes(graph, node); };
  std::unordered_map<NodeId, Elements> known;
  for (const NodeId id : ancestors(graph, {&x.id, 1}, is_symbolic)) {
    std::optional<Elements> elements;
    if (is_symbolic(graph[id])) {
      std::vector<Elements> operands;
      for (const NodeId operand : graph[id].operands) operands.push_back(known.at(operand));
      elements = compute_elements(graph, graph[id], operands, Guards::Allowed);
    }
    known.emplace(id, elements ? *elements : derive_elements(graph, id));
  }
  return known.at(x.id);
}

std::vector<i64> as_integers(Value x) {
  std::vector<i64> values;
  for (const Expr& element : as_sizes(x)) values.push_back(x.sizes().pin(element));
  return values;
}

std::vector<double> as_reals(Value x) {
  std::vector<double> values;
  for (const i64 bits : as_integers(bitcast(cast(x, DType::Float64), DType::Int64))) {
    values.push_back(std::bit_cast<double>(bits));
  }
  return values;
}

}  // namespace fusile::ops
