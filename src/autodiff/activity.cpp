#include "autodiff/activity.h"

#include <algorithm>

namespace fusile::autodiff {
namespace {

bool passes_derivatives(const Node& node) {
  const bool is_flat = node.op == Op::Floor || node.op == Op::Ceil || node.op == Op::Round || node.op == Op::Bitcast;
  return is_differentiable(node.type.dtype) && !is_flat && node.op != Op::Copy;
}

}  // namespace

Activity::Activity(const Values& outputs, const Values& inputs) {
  if (outputs.empty() || inputs.empty()) return;
  const Graph& graph = *inputs.front().graph;
  first_ = std::ranges::min(inputs, {}, &Value::id).id;
  const NodeId last =
      std::max(std::ranges::max(outputs, {}, &Value::id).id, std::ranges::max(inputs, {}, &Value::id).id);
  roles_.resize(last + 1 - first_);
  for (const Value input : inputs) {
    if (!is_differentiable(input.dtype())) fail("there is no derivative by a tensor of {}", name_of(input.dtype()));
    roles_[input.id - first_] = Role::Input;
  }
  const auto varies = [&](NodeId id) { return is_active(id); };
  for (NodeId id = first_; id <= last; ++id) {
    if (!is_input(id) && passes_derivatives(graph[id]) && std::ranges::any_of(graph[id].operands, varies)) {
      roles_[id - first_] = Role::Dependent;
    }
  }

  std::vector<bool> is_needed(roles_.size());
  const auto need = [&](NodeId id) {
    if (is_active(id)) is_needed[id - first_] = true;
  };
  for (const Value output : outputs) need(output.id);
  for (NodeId id = last; id >= first_; --id) {
    if (!is_needed[id - first_] || is_input(id)) continue;
    nodes_.push_back(id);
    std::ranges::for_each(graph[id].operands, need);
  }
  std::ranges::reverse(nodes_);
}

}  // namespace fusile::autodiff
