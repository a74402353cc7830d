#include "api/tensor/tracing.h"

#include <algorithm>

#include "api/tensor/queue.h"

namespace fusile::lazy {
namespace {

struct TraceState {
  std::shared_ptr<std::atomic<bool>> is_open;
  Sight sight = Sight::Values;
};

TraceState& state() {
  thread_local TraceState own;
  return own;
}

class Scope {
 public:
  explicit Scope(Sight sight) : outer_(state()) {
    if (!outer_.is_open) state().is_open = std::make_shared<std::atomic<bool>>(true);
    state().sight = std::max(outer_.sight, sight);
  }
  Scope(const Scope&) = delete;
  Scope& operator=(const Scope&) = delete;
  ~Scope() {
    if (!outer_.is_open) *state().is_open = false;
    state() = outer_;
  }

 private:
  TraceState outer_;
};

/// A node of the trace at hand, like `x`. With `has_value`, it is `x`.
Tensor forwarded(const Tensor& x, bool has_value) {
  const Node& source = *x.impl();
  auto node = std::make_shared<Node>(Kind::Parameter, source.type, source.device);
  node->is_weak = source.is_weak;
  node->trace = state().is_open;
  if (has_value) node->operands = {x};
  return Tensor(std::move(node));
}

}  // namespace

Traced trace(const TensorFunction& function, const Tensors& arguments, Sight sight) {
  const Scope scope(sight);
  Tensors parameters;
  for (const Tensor& argument : arguments) parameters.push_back(forwarded(argument, sight == Sight::Values));
  const std::uint64_t first = Node::next_serial();
  Tensors results = function(parameters);

  Traced traced;
  std::vector<Node*> roots;
  for (Tensor& result : results) {
    // What is only passed on is then inside too.
    result = forwarded(result, /*has_value=*/true);
    roots.push_back(result.impl().get());
    traced.results.push_back(result.impl()->type);
  }
  const auto is_inside = [&](const Node& node) { return node.serial > first && node.is_traced(); };
  static_cast<Closure&>(traced) = close_over(collect(results, is_inside), parameters, roots);
  return traced;
}

Tensor stand_in(TensorType type, std::optional<Device> device) {
  return Tensor(std::make_shared<Node>(Kind::Parameter, std::move(type), device));
}

const std::shared_ptr<std::atomic<bool>>& current_trace() { return state().is_open; }
Sight current_sight() { return state().sight; }

Tensors replay(const Function& function, const Tensors& arguments) {
  Tensors variables = arguments;
  for (const auto& [operation, operands] : function.statements) {
    std::ranges::move(enqueue(operation, pick(variables, operands)), std::back_inserter(variables));
  }
  return pick(variables, function.results);
}

}  // namespace fusile::lazy
