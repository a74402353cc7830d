#include "flow/numbers.h"

#include <algorithm>
#include <unordered_map>

#include "ops/folding.h"

namespace fusile::flow {
namespace {

using ops::Elements;

/// Whether differences of such numbers cannot overflow.
bool is_comparable(const Expr& number) {
  constexpr i64 kLargest = i64{1} << 61;
  return number.bounds().min >= -kLargest && number.bounds().max <= kLargest;
}

Expr is_positive(const Expr& number) { return min(max(number, 0), 1); }
Expr is_not_zero(const Expr& number) { return is_positive(max(number, -number)); }

/// A truth that depends on the sizes, as an expression that is 0 or 1.
std::optional<Expr> truth_of(Op op, const Expr& a, const Expr& b) {
  if (!is_comparable(a) || !is_comparable(b)) return std::nullopt;
  switch (op) {
    case Op::Less: return is_positive(b - a);
    case Op::LessEqual: return is_positive(b - a + 1);
    case Op::Equal: return 1 - is_not_zero(a - b);
    case Op::NotEqual:
    case Op::Xor: return is_not_zero(a - b);
    case Op::Cast: return is_not_zero(a);
    case Op::Not: return 1 - a;
    case Op::And: return min(a, b);
    case Op::Or: return max(a, b);
    default: return std::nullopt;
  }
}

std::optional<Elements> compute_truths(const Graph& graph, const Node& node, std::span<const Elements> operands) {
  if (node.type.dtype != DType::Bool || class_of(node.op) != OpClass::Elementwise) return std::nullopt;
  // Expressions are signed.
  if (graph[node.operands.front()].type.dtype == DType::UInt64) return std::nullopt;
  Elements truths;
  for (std::size_t i = 0; i < operands.front().size(); ++i) {
    const auto truth = truth_of(node.op, operands.front()[i], operands.back()[i]);
    if (!truth) return std::nullopt;
    truths.push_back(*truth);
  }
  return truths;
}

}  // namespace

std::optional<std::vector<Expr>> numbers_of(ops::Value x) {
  const Graph& graph = *x.graph;
  const auto is_symbolic = [&](const Node& node) { return ops::works_on_sizes(graph, node); };
  std::unordered_map<NodeId, Elements> known;
  for (const NodeId id : ops::ancestors(graph, {&x.id, 1}, is_symbolic)) {
    const Node& node = graph[id];
    if (!is_symbolic(node)) return std::nullopt;
    std::vector<Elements> operands;
    operands.reserve(node.operands.size());
    for (const NodeId operand : node.operands) operands.push_back(known.at(operand));
    auto elements = ops::compute_elements(graph, node, operands, ops::Guards::Forbidden);
    if (!elements) elements = compute_truths(graph, node, operands);
    if (!elements) return std::nullopt;
    known.emplace(id, std::move(*elements));
  }
  return known.at(x.id);
}

std::optional<i64> constant_of(ops::Value scalar) {
  const auto numbers = numbers_of(scalar);
  return numbers ? numbers->front().as_constant() : std::nullopt;
}

}  // namespace fusile::flow
