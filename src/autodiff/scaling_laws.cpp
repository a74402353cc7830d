#include "autodiff/scaling_laws.h"

#include <algorithm>
#include <cmath>
#include <cstdlib>

#include "ops/value.h"

namespace fusile::autodiff {
namespace {

// Each squaring doubles a scale.
constexpr int kSteepestLaw = 1 << 16;

/// A zero obeys every scale, and an infinity every shift.
bool obeys(Graph& graph, NodeId id, ScalingLaw law) {
  const std::optional<double> number = ops::uniform_number({&graph, id});
  return number && (law.shift == 0 ? *number == 0 : std::isinf(*number));
}

std::optional<ScalingLaw> law_of(Graph& graph, const Node& node, const std::vector<ScalingLaw>& in) {
  const auto only_if = [](bool holds, ScalingLaw law) {
    return holds && std::abs(law.shift + law.scale) < kSteepestLaw ? std::optional(law) : std::nullopt;
  };
  const ScalingLaw a = in[node.op == Op::Select ? 1 : 0];
  const ScalingLaw b = in.back();
  const int sign = node.op == Op::Sub || node.op == Op::Div ? -1 : 1;
  switch (node.op) {
    case Op::Cast:
    case Op::Reshape:
    case Op::Broadcast: return a;
    case Op::Neg: return ScalingLaw{-a.shift, a.scale};
    case Op::Add:
    case Op::Sub: return only_if(a.scale == b.scale, {a.shift + (sign * b.shift), a.scale});
    case Op::Mul:
    case Op::Div: return only_if(a.shift == 0 && b.shift == 0, {.scale = a.scale + (sign * b.scale)});
    case Op::Exp: return only_if(a.scale == 0, {.scale = a.shift});
    case Op::Log: return only_if(a.shift == 0, {.shift = a.scale});
    case Op::Reduce: return only_if(a.shift == 0 || reducer_of(node) == Reducer::Max, a);
    case Op::Max:
    case Op::Select:
      if (a == b || obeys(graph, node.operands.back(), a)) return a;
      return only_if(obeys(graph, node.operands.end()[-2], b), b);
    default: return std::nullopt;
  }
}

}  // namespace

std::map<NodeId, std::optional<ScalingLaw>> follow_change(Graph& graph, const std::set<NodeId>& nodes, NodeId root,
                                                          ScalingLaw law) {
  std::map<NodeId, std::optional<ScalingLaw>> laws;
  for (const NodeId id : nodes) {
    const Node& node = graph[id];
    std::vector<ScalingLaw> in;
    for (const NodeId operand : node.operands) {
      const auto known = laws.find(operand);
      if (known == laws.end() || known->second) in.push_back(known == laws.end() ? ScalingLaw() : *known->second);
    }
    const bool is_flat = !is_float(node.type.dtype) || node.op == Op::Copy;
    if (id == root) {
      laws[id] = law;
    } else if (is_flat || std::ranges::count(in, ScalingLaw()) == std::ssize(node.operands)) {
      laws[id] = ScalingLaw();
    } else {
      laws[id] = in.size() == node.operands.size() ? law_of(graph, node, in) : std::nullopt;
    }
  }
  return laws;
}

}  // namespace fusile::autodiff
