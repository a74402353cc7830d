#include "frontend/tensor/batch.h"

#include <algorithm>
#include <bitset>
#include <unordered_map>
#include <unordered_set>

namespace fusile::lazy {
namespace {

bool has_parts(const Node& node) { return node.kind == Kind::Result && node.operation->rule == nullptr; }

/// The outputs that some fault would not reach. They must then be computed again, so their inputs have to last.
std::vector<Node*> outputs_that_outlive_a_fault(const std::vector<Node*>& nodes, std::vector<Node*> outputs) {
  using Faults = std::bitset<64>;
  std::unordered_map<const Node*, Faults> upstream;
  std::vector<const TensorType*> types;
  std::size_t count = 0;
  for (const Node* node : nodes) {
    Faults faults;
    types.clear();
    for (const Tensor& operand : node->operands) {
      types.push_back(&operand.impl()->type);
      if (const auto found = upstream.find(operand.impl().get()); found != upstream.end()) faults |= found->second;
    }
    if (node->kind == Kind::Result && may_fault(*node->operation, types)) {
      if (count == faults.size()) return outputs;
      faults.set(count++);
    }
    if (faults.any()) upstream[node] = faults;
  }
  std::erase_if(outputs, [&](const Node* node) { return upstream[node].count() == count; });
  return outputs;
}

/// All that `nodes` are waiting for, and what those read.
std::unordered_set<const Node*> needed_by(std::vector<Node*> nodes) {
  std::unordered_set<const Node*> needed;
  while (!nodes.empty()) {
    const Node* node = nodes.back();
    nodes.pop_back();
    if (!needed.insert(node).second || !node->is_waiting()) continue;
    for (const Tensor& operand : node->operands) nodes.push_back(operand.impl().get());
  }
  return needed;
}

}  // namespace

Batch::Batch(const Tensors& roots) {
  const std::vector<Node*> nodes = collect(roots, &Node::is_waiting);
  if (nodes.empty()) return;
  // By node: how many hold it, apart from the nodes of this batch.
  std::unordered_map<const Node*, i64> holders;
  for (const Node* node : nodes) {
    if (node->failure) fail("{}", *node->failure);
    if (node->device) job_.device = *node->device;
    for (const Tensor& operand : node->operands) {
      --holders.try_emplace(operand.impl().get(), operand.impl().use_count()).first->second;
    }
  }
  const auto is_held = [&](const Node* node) { return !holders.contains(node) || holders.at(node) > 0; };
  // A node that goes on waiting needs its operands again.
  bool is_final = true;
  for (Node* node : nodes) {
    if (is_held(node) && !has_parts(*node)) outputs_.push_back(node);
    is_final = is_final && !node->is_traced() && !(has_parts(*node) && is_held(node));
  }

  const Node& first = *nodes.front();
  const bool is_call = first.kind == Kind::Result && first.operation->role == Role::Call;
  std::vector<bool> are_dead;
  if (is_call) {
    job_.function = first.operation->bodies.front();
    for (const Node* part : outputs_) job_.results.push_back(job_.function->results[part->position]);
    for (const Tensor& operand : first.operands) are_dead.push_back(is_final && operand.impl().use_count() == 1);
    take_arguments(first.operands, are_dead);
    return;
  }
  const Closure closure = close_over(nodes, {}, outputs_);
  job_.function = closure.function;
  job_.results = closure.function->results;
  job_.expects_new_sizes = true;
  if (closure.function->may_fault) spared_ = needed_by(outputs_that_outlive_a_fault(nodes, outputs_));
  for (const Tensor& operand : closure.captured) {
    are_dead.push_back(is_final && !is_held(operand.impl().get()) && !spared_.contains(operand.impl().get()));
  }
  take_arguments(closure.captured, are_dead);
}

void Batch::take_arguments(const Tensors& tensors, const std::vector<bool>& are_dead) {
  for (std::size_t i = 0; i < tensors.size(); ++i) {
    const Node& node = *tensors[i].impl();
    const bool may_be_written = are_dead[i] && node.array && node.array->device() == job_.device;
    job_.arguments.push_back({node.array, node.number, may_be_written});
  }
}

void Batch::run() { results_ = lazy::run(job_, has_overwritten_); }

Report Batch::explain(const ExplainOptions& options) const { return lazy::explain(job_, options); }

void Batch::commit() {
  std::vector<Tensors> released;  // Until the end, since they may hold other outputs.
  for (std::size_t i = 0; i < outputs_.size(); ++i) {
    Node& node = *outputs_[i];
    node.array = std::move(results_[i]);
    if (node.is_traced()) continue;
    released.push_back(std::exchange(node.operands, {}));
    node.operation = nullptr;
  }
}

void Batch::abandon(const Error& error) {
  if (!has_overwritten_) return;
  const auto failure = std::make_shared<const std::string>(error.what());
  std::vector<Tensors> released;
  for (Node* node : outputs_) {
    if (spared_.contains(node)) continue;
    node->failure = failure;
    released.push_back(std::exchange(node->operands, {}));
  }
}

}  // namespace fusile::lazy
