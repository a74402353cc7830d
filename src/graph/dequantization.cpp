#include "graph/dequantization.h"

#include <algorithm>

#include "support/dtype.h"

namespace fusile {
namespace {

// It bounds the depth of recursion.
constexpr int kLongestDecoding = 48;
// With one bit for each, an int32 holds this many weights.
constexpr double kMostWeightsPerElement = 32;
// Smaller operands are not worth keeping packed.
constexpr double kFewestWeights = 4096;

struct Facts {
  bool is_constant = false;
  /// Some of its elements repeat, as those of a scale do.
  bool repeats = false;
  /// The nodes from the quantized tensor to this one, both included; 0 if there is no such path.
  int steps = 0;
  double quantized_elements = 0;
  /// Of the largest tensor that is given per run, and repeated to scale them.
  double scales = 0;
};

bool is_cheap(Op op) {
  switch (op) {
    case Op::Neg:
    case Op::Not:
    case Op::Add:
    case Op::Sub:
    case Op::Mul:
    case Op::Div:
    case Op::Rem:
    case Op::Min:
    case Op::Max:
    case Op::And:
    case Op::Or:
    case Op::Xor:
    case Op::ShiftLeft:
    case Op::ShiftRight:
    case Op::Equal:
    case Op::NotEqual:
    case Op::Less:
    case Op::LessEqual:
    case Op::Select:
    case Op::Cast:
    case Op::Bitcast: return true;
    default: return class_of(op) == OpClass::View;
  }
}

class DequantizationFinder {
 public:
  explicit DequantizationFinder(const Graph& graph)
      : graph_(graph), sizes_(graph.sizes().typical_values()), facts_(graph.size()) {}

  std::vector<bool> run() && {
    for (NodeId id = 0; id < graph_.size(); ++id) facts_[id] = facts_of(graph_[id]);
    std::vector<bool> dequantizes(graph_.size());
    for (NodeId id = graph_.size(); id-- > 0;) {
      const Node& node = graph_[id];
      for (const NodeId operand : node.operands) {
        if (facts_[operand].steps > 1 && (dequantizes[id] || is_dequantized_operand(node, operand)))
          dequantizes[operand] = true;
      }
    }
    return dequantizes;
  }

 private:
  [[nodiscard]] double elements_of(const Node& node) const {
    double elements = 1;
    for (const Expr& size : node.type.shape) elements *= static_cast<double>(evaluate(size, sizes_));
    return elements;
  }

  [[nodiscard]] bool holds_quantized(const Node& node, bool is_constant) const {
    if (!is_integer(node.type.dtype) || bits_of(node.type.dtype) > 32) return false;
    const bool rounds = node.op == Op::Cast && is_float(graph_[node.operands.front()].type.dtype);
    return node.op == Op::Constant || node.op == Op::Input || (rounds && is_constant);
  }

  [[nodiscard]] Facts facts_of(const Node& node) const {
    const auto all_operands = [&](const auto& holds) {
      return std::ranges::all_of(node.operands, [&](NodeId operand) { return holds(facts_[operand]); });
    };
    Facts facts{.is_constant = node.op != Op::Input && all_operands([](const Facts& of) { return of.is_constant; }),
                .repeats = node.op == Op::Broadcast || elements_of(node) == 1 ||
                           (is_cheap(node.op) && all_operands([](const Facts& of) { return of.repeats; }))};
    if (holds_quantized(node, facts.is_constant)) {
      facts.steps = 1;
      facts.quantized_elements = elements_of(node);
      return facts;
    }
    for (const NodeId operand : is_cheap(node.op) ? node.operands : std::vector<NodeId>()) {
      const Facts& of = facts_[operand];
      const bool is_scale = node.op == Op::Broadcast && of.steps == 0 && !of.repeats && !of.is_constant;
      facts.scales = std::max(facts.scales, is_scale ? elements_of(graph_[operand]) : of.scales);
    }
    const auto is_light = [&](const Facts& of) { return of.steps > 0 || of.repeats || facts.is_constant; };
    if (!is_cheap(node.op) || !all_operands(is_light)) return facts;
    for (const NodeId operand : node.operands) {
      if (facts_[operand].steps == 0) continue;
      facts.steps = std::max(facts.steps, facts_[operand].steps + 1);
      facts.quantized_elements = std::max(facts.quantized_elements, facts_[operand].quantized_elements);
    }
    if (facts.steps > kLongestDecoding) facts.steps = 0;
    return facts;
  }

  /// A convolution reads each element of its input many times, so that one is better dequantized once.
  [[nodiscard]] bool is_dequantized_operand(const Node& user, NodeId operand) const {
    if (class_of(user.op) != OpClass::Contraction || (user.op != Op::Dot && operand != user.operands[1])) return false;
    // As in a max pool's gradient, where the integers only pick among the floats.
    if (facts_[operand].scales > facts_[operand].quantized_elements) return false;
    const double elements = elements_of(graph_[operand]);
    return is_float(graph_[operand].type.dtype) && (elements > kFewestWeights || !facts_[operand].is_constant) &&
           elements <= kMostWeightsPerElement * facts_[operand].quantized_elements;
  }

  const Graph& graph_;
  std::vector<i64> sizes_;
  std::vector<Facts> facts_;
};

}  // namespace

std::vector<bool> find_dequantization(const Graph& graph) { return DequantizationFinder(graph).run(); }

}  // namespace fusile
