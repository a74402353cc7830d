// Waiting operations, cut loose from their tensors: the body of a transform, or a program to run.
#pragma once

#include <functional>
#include <map>
#include <memory>
#include <span>
#include <vector>

#include "frontend/tensor/node.h"

namespace fusile::lazy {

/// Its variables are the parameters, and then the results of each statement.
struct Function {
  struct Statement {
    std::shared_ptr<const Operation> operation;
    std::vector<int> operands;
  };

  std::vector<TensorType> parameters;
  std::vector<Statement> statements;
  std::vector<int> results;

  /// Those of all statements, in order.
  std::vector<i64> sizes;
  bool has_control_flow = false;
  bool may_fault = false;
  /// Those of its operations, and of their bodies.
  std::vector<std::weak_ptr<const void>> model_owners;
  /// As for an operation.
  Digest structure;
  Digest identity;

  /// Fills in the above.
  void finish();

  /// Of each variable.
  [[nodiscard]] std::vector<const TensorType*> types() const;
};

/// Whether it may meet an index out of range.
bool may_fault(const Operation& operation, std::span<const TensorType* const> operands);

/// `roots` and their ancestors, as far as `is_inside` holds for them, in the order in which they were made.
std::vector<Node*> collect(const Tensors& roots, const std::function<bool(const Node&)>& is_inside);

struct Closure {
  std::shared_ptr<const Function> function;
  /// For its last parameters.
  Tensors captured;
};

/// The function that computes `results` by the nodes `inside`. What else those read is captured.
Closure close_over(std::span<Node* const> inside, const Tensors& parameters, std::span<Node* const> results);

/// Adds the function's operations to `graph`, and returns all its variables. It has no control flow.
Values trace_variables(const Function& function, Graph& graph, Values arguments, std::span<const Expr> sizes);

/// Names each use of an operation, as `matmul_0`, `matmul_1` and so on.
class Namer {
 public:
  std::shared_ptr<const Origin> operator()(const Operation& operation);

 private:
  std::map<std::string_view, int> counts_;
};

/// The items at `positions`.
template <typename T, typename Positions>
std::vector<T> pick(const std::vector<T>& list, const Positions& positions) {
  std::vector<T> items;
  items.reserve(std::size(positions));
  for (const auto position : positions) items.push_back(list[position]);
  return items;
}

/// `count` items from `first` on; by default all that follow.
template <typename T>
std::vector<T> part_of(const std::vector<T>& list, std::size_t first, std::size_t count = std::dynamic_extent) {
  const auto part = std::span(list).subspan(first, count);
  return {part.begin(), part.end()};
}

template <typename T>
std::vector<T> joined(std::vector<T> first, const std::vector<T>& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

}  // namespace fusile::lazy
