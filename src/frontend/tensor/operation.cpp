#include "frontend/tensor/operation.h"

#include <unordered_map>

#include "frontend/tensor/function.h"
#include "support/element_count.h"
#include "support/text.h"

namespace fusile::lazy {
namespace {

// Enough for the distinct operations of a large training step.
constexpr std::size_t kMostRemembered = 1 << 13;

void infer_results(Operation& operation, const Tensors& operands) {
  Graph graph(std::make_shared<SizeEnv>());
  Values inputs;
  std::vector<Expr> sizes;
  sizes.reserve(operation.sizes.size());
  for (const i64 size : operation.sizes) sizes.emplace_back(value_of_size(size));
  try {
    for (const Tensor& operand : operands) {
      inputs.push_back(
          {&graph, graph.add_input("", {operand.dtype(), {operand.shape().begin(), operand.shape().end()}})});
    }
    for (const Value result : operation.trace(graph, inputs, sizes)) {
      operation.is_identity = operation.role == Role::Elementwise && result.id == inputs.front().id;
      operation.results.push_back({result.dtype(), ops::fixed_shape(result.shape()).value()});
    }
  } catch (const Error& error) {
    if (std::string_view(error.what()).starts_with(fmt::format("{}:", operation.name))) throw;
    fail("{}: {}", operation.name, error.what());
  }
}

}  // namespace

std::size_t TensorType::bytes() const { return bytes_of(dtype, element_count(shape)); }
std::string TensorType::text() const { return fmt::format("{}{}", name_of(dtype), shape_text(shape)); }

i64 RuleCall::integer(std::size_t position) const { return operation.fixed.at(position); }

std::vector<i64> RuleCall::integers(std::size_t first) const {
  return {operation.fixed.begin() + static_cast<std::ptrdiff_t>(first), operation.fixed.end()};
}

Values Operation::trace(Graph& graph, Values operands, std::span<const Expr> values_of_sizes) const {
  const RuleCall step{graph, *this, std::move(operands), values_of_sizes};
  return rule != nullptr ? Values{rule(step)} : list_rule(step);
}

std::shared_ptr<const Operation> complete(Operation operation, const Tensors& operands) {
  static thread_local std::unordered_map<Digest, std::shared_ptr<const Operation>, DigestHash> remembered;
  static thread_local Fingerprint print;
  print.clear();
  for (const void* address : std::initializer_list<const void*>{operation.name.data(), operation.model.get(),
                                                                reinterpret_cast<const void*>(operation.rule),
                                                                reinterpret_cast<const void*>(operation.list_rule)}) {
    print.add(reinterpret_cast<std::uintptr_t>(address));
  }
  print.add(static_cast<int>(operation.role));
  print.add_all(operation.fixed);
  print.add(operation.sizes.size());
  for (const auto& body : operation.bodies) print.add(body->structure);
  const std::size_t structure_length = print.length();

  print.add_all(operation.sizes);
  for (const auto& body : operation.bodies) print.add(body->identity);
  for (const Tensor& operand : operands) print.add(operand.impl()->type);
  operation.identity = print.digest();
  if (const auto known = remembered.find(operation.identity); known != remembered.end()) return known->second;

  operation.structure = print.digest(structure_length);
  for (const auto& body : operation.bodies) {
    operation.sizes.insert(operation.sizes.end(), body->sizes.begin(), body->sizes.end());
  }
  if (operation.bodies.empty()) infer_results(operation, operands);
  auto completed = std::make_shared<const Operation>(std::move(operation));
  // One with bodies needed no inference, and is large. One with a model would keep it alive.
  if (!completed->bodies.empty() || completed->model) return completed;
  if (remembered.size() == kMostRemembered) remembered.clear();
  return remembered[completed->identity] = completed;
}

}  // namespace fusile::lazy
