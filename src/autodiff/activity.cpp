#include "autodiff/activity.h"

#include <algorithm>

#include "ops/views.h"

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

void check_seeds(const Values& values, const Values& seeds, std::string_view what) {
  if (seeds.size() != values.size()) fail("expected {} {}s, got {}", values.size(), what, seeds.size());
  for (std::size_t i = 0; i < values.size(); ++i) {
    SizeEnv& sizes = values[i].sizes();
    if (seeds[i].dtype() == values[i].dtype() && sizes.is_equal(seeds[i].shape(), values[i].shape())) continue;
    fail("{} {} is {}{}, but its value is {}{}", what, i, name_of(seeds[i].dtype()), sizes.describe(seeds[i].shape()),
         name_of(values[i].dtype()), sizes.describe(values[i].shape()));
  }
}

Value zeros_like(Value x) { return broadcast_to(scalar_like(x, 0), x.shape()); }

Value with_operands(Node node, const Values& operands) {
  node.operands.clear();
  for (const Value operand : operands) node.operands.push_back(operand.id);
  node.origin = nullptr;
  return ops::emit(*operands.front().graph, std::move(node));
}

Values operands_of(Value x) {
  Values operands;
  for (const NodeId id : (*x.graph)[x.id].operands) operands.push_back({x.graph, id});
  return operands;
}

// Neither is folded, so a constant can be an input too.
Value alias(Value x) {
  return {x.graph, x.graph->add({.op = Op::Reshape, .operands = {x.id}, .type = (*x.graph)[x.id].type})};
}

Value stop_gradient(Value x) { return {x.graph, x.graph->add({.op = Op::Copy, .operands = {x.id}})}; }

}  // namespace fusile::autodiff
