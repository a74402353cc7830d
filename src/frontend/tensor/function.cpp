#include "frontend/tensor/function.h"

#include <algorithm>
#include <unordered_map>
#include <unordered_set>

namespace fusile::lazy {

bool may_fault(const Operation& operation, std::span<const TensorType* const> operands) {
  if (operation.model) return true;
  if (!operation.bodies.empty()) return std::ranges::any_of(operation.bodies, &Function::may_fault);
  // Indices follow what they address.
  const auto holds_integers = [](const TensorType* type) { return is_integer(type->dtype); };
  return operation.role != Role::Elementwise && operands.size() > 1 &&
         std::ranges::any_of(operands.subspan(1), holds_integers);
}

void Function::finish() {
  const std::vector<const TensorType*> all = types();
  Fingerprint print;
  print.add(parameters.size());
  for (const TensorType& type : parameters) {
    print.add(as_fixed(type.dtype));
    print.add(type.shape.size());
  }
  print.add_all(results);
  for (const auto& [operation, operands] : statements) {
    print.add(operation->structure);
    print.add_all(operands);
    sizes.insert(sizes.end(), operation->sizes.begin(), operation->sizes.end());
    has_control_flow = has_control_flow || operation->role == Role::Branch || operation->role == Role::Loop;
    may_fault = may_fault || lazy::may_fault(*operation, pick(all, operands));
    if (operation->model) model_owners.push_back(operation->model_owner);
    for (const auto& body : operation->bodies) model_owners = joined(std::move(model_owners), body->model_owners);
  }
  structure = print.digest();
  print.add_all(parameters);
  print.add_all(sizes);
  identity = print.digest();
}

std::vector<const TensorType*> Function::types() const {
  std::vector<const TensorType*> all;
  all.reserve(parameters.size() + statements.size());
  for (const TensorType& type : parameters) all.push_back(&type);
  for (const Statement& statement : statements) {
    for (const TensorType& type : statement.operation->results) all.push_back(&type);
  }
  return all;
}

std::vector<Node*> collect(const Tensors& roots, const std::function<bool(const Node&)>& is_inside) {
  std::vector<Node*> found;
  std::unordered_set<const Node*> seen;
  const auto visit = [&](const Tensor& tensor) {
    Node* node = tensor.impl().get();
    if (is_inside(*node) && seen.insert(node).second) found.push_back(node);
  };
  std::ranges::for_each(roots, visit);
  // NOLINTNEXTLINE(modernize-loop-convert): it grows.
  for (std::size_t next = 0; next < found.size(); ++next) std::ranges::for_each(found[next]->operands, visit);
  std::ranges::sort(found, {}, &Node::serial);
  return found;
}

Closure close_over(std::span<Node* const> inside, const Tensors& parameters, std::span<Node* const> results) {
  Function function;
  Tensors captured;
  std::unordered_map<const Node*, int> variables;
  const auto add_parameter = [&](const Tensor& tensor) {
    const bool is_new = variables.try_emplace(tensor.impl().get(), std::ssize(function.parameters)).second;
    if (is_new) function.parameters.push_back(tensor.impl()->type);
    return is_new;
  };
  std::ranges::for_each(parameters, add_parameter);
  for (const Node* node : inside) variables.emplace(node, -1);
  for (const Node* node : inside) {
    for (const Tensor& operand : node->operands) {
      if (add_parameter(operand)) captured.push_back(operand);
    }
  }

  const auto variable_of = [&](const Tensor& tensor) { return variables.at(tensor.impl().get()); };
  int next = static_cast<int>(function.parameters.size());
  for (const Node* node : inside) {
    if (node->kind == Kind::Result) {
      Function::Statement& statement = function.statements.emplace_back(node->operation);
      std::ranges::transform(node->operands, std::back_inserter(statement.operands), variable_of);
      variables[node] = std::exchange(next, next + std::ssize(node->operation->results));
    } else if (node->operands.empty()) {
      fail("a tensor from inside jit, vmap, cond or while_loop has no value {}",
           node->is_traced() ? "yet: return it, or choose with where, cond or while_loop"
                             : "outside, unless it is returned");
    } else {
      variables[node] = variable_of(node->operands.front()) + node->position;
    }
  }
  for (const Node* node : results) function.results.push_back(variables.at(node));
  function.finish();
  return {std::make_shared<const Function>(std::move(function)), std::move(captured)};
}

std::shared_ptr<const Origin> Namer::operator()(const Operation& operation) {
  return std::make_shared<const Origin>(fmt::format("{}_{}", operation.name, counts_[operation.name]++),
                                        std::string(operation.name));
}

Values trace_variables(const Function& function, Graph& graph, Values arguments, std::span<const Expr> sizes) {
  const std::shared_ptr<const Origin> outer = graph.origin();
  Values variables = std::move(arguments);
  Namer namer;
  for (const auto& [operation, operands] : function.statements) {
    graph.set_origin(namer(*operation));
    const Values results = operation->trace(graph, pick(variables, operands), sizes.first(operation->sizes.size()));
    variables.insert(variables.end(), results.begin(), results.end());
    sizes = sizes.subspan(operation->sizes.size());
  }
  graph.set_origin(outer);
  return variables;
}

}  // namespace fusile::lazy
