#include "passes/step_slices.h"

#include <algorithm>

#include "ops/views.h"

namespace fusile::passes {
namespace {

/// Takes an axis out of a list of axes, and numbers the others anew.
void remove_axis(std::vector<int>& axes, int removed) {
  std::erase(axes, removed);
  for (int& axis : axes) axis -= axis > removed ? 1 : 0;
}

}  // namespace

std::optional<OperandSteps> steps_of_operands(const Graph& graph, const Node& node, StepAxis along) {
  if (node.operands.empty()) return std::nullopt;
  const Shape& to = node.type.shape;
  const Shape& from = graph[node.operands.front()].type.shape;
  const int axis = along.axis;
  const auto at = [&](int other) { return StepAxis{other, along.is_reversed}; };
  switch (node.op) {
    case Op::Transpose: return OperandSteps{at(node.get<Permutation>().axes[axis])};
    case Op::Reshape:
      for (int other = 0; other < std::ssize(from); ++other) {
        if (from[other] == to[axis] && product(std::span(from).first(other)) == product(std::span(to).first(axis)))
          return OperandSteps{at(other)};
      }
      return std::nullopt;
    case Op::Broadcast: {
      const int other = axis - static_cast<int>(to.size() - from.size());
      return OperandSteps{other < 0 || from[other] == 1 ? std::nullopt : std::optional(at(other))};
    }
    case Op::Slice: {
      const i64 step = node.get<Strided>().steps[axis];
      if (from[axis] != to[axis] || std::abs(step) != 1) return std::nullopt;
      return OperandSteps{StepAxis{axis, along.is_reversed != (step < 0)}};
    }
    case Op::Reduce:
      if (std::ranges::count(node.get<Reduction>().axes, axis) != 0) return std::nullopt;
      return OperandSteps{along};
    case Op::Dot: {
      const auto& axes = node.get<DotAxes>();
      if (axis >= std::ssize(axes.left_batch)) return std::nullopt;
      return OperandSteps{at(axes.left_batch[axis]), at(axes.right_batch[axis])};
    }
    default:
      if (class_of(node.op) != OpClass::Elementwise) return std::nullopt;
      return OperandSteps(node.operands.size(), along);
  }
}

NodeId add_slice(Graph& step, Node node, int axis, const OperandSteps& steps, std::vector<NodeId> operands) {
  if (const int other = axis - node.type.rank() + step[operands.front()].type.rank(); !steps.front() && other >= 0) {
    operands.front() = ops::squeeze({&step, operands.front()}, {other}).id;
  }
  node.operands = std::move(operands);
  node.type.shape.erase(node.type.shape.begin() + axis);
  if (auto* permutation = std::get_if<Permutation>(&node.attributes)) {
    remove_axis(permutation->axes, steps.front().value().axis);
  } else if (auto* strided = std::get_if<Strided>(&node.attributes)) {
    strided->starts.erase(strided->starts.begin() + axis);
    strided->steps.erase(strided->steps.begin() + axis);
  } else if (auto* reduction = std::get_if<Reduction>(&node.attributes)) {
    remove_axis(reduction->axes, axis);
  } else if (auto* dot = std::get_if<DotAxes>(&node.attributes)) {
    for (std::vector<int>* left : {&dot->left_batch, &dot->left_contracted}) remove_axis(*left, steps[0].value().axis);
    for (std::vector<int>* right : {&dot->right_batch, &dot->right_contracted})
      remove_axis(*right, steps[1].value().axis);
  }
  return step.add(std::move(node));
}

}  // namespace fusile::passes
