#include "frontend/tensor/tracing.h"

#include <algorithm>

#include "autodiff/derivatives.h"
#include "frontend/tensor/queue.h"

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

/// Marks the arguments of a derivative, for as long as it lives.
class Variation {
 public:
  explicit Variation(Tensors parameters) : parameters_(std::move(parameters)) { mark(true); }
  Variation(const Variation&) = delete;
  Variation& operator=(const Variation&) = delete;
  ~Variation() { mark(false); }

 private:
  void mark(bool is_varied) const {
    for (const Tensor& parameter : parameters_) parameter.impl()->is_varied = is_varied;
  }

  Tensors parameters_;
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
    traced.are_weak.push_back(result.impl()->is_weak);
  }
  const auto is_inside = [&](const Node& node) { return node.serial > first && node.is_traced(); };
  static_cast<Closure&>(traced) = close_over(collect(results, is_inside), parameters, roots);
  return traced;
}

Traced trace_varying(const TensorFunction& function, const Tensors& arguments, const std::vector<std::size_t>& varied) {
  const auto marked = [&](const Tensors& parameters) {
    const Variation variation(pick(parameters, varied));
    return function(parameters);
  };
  return trace(marked, arguments, Sight::Values);
}

bool has_derivative(const Tensor& x) {
  const auto passes = [](const Node& node) {
    return node.is_traced() && autodiff::is_differentiable(node.type.dtype) &&
           (!node.operation || node.operation->role != Role::Detached);
  };
  return passes(*x.impl()) &&
         std::ranges::any_of(collect({x}, passes), [](const Node* node) { return node->is_varied.load(); });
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

namespace fusile {

Tracing tracing() {
  if (!lazy::current_trace()) return Tracing::Nothing;
  return lazy::current_sight() == lazy::Sight::Values ? Tracing::Values : Tracing::Types;
}

bool is_traced(const Tensor& x) { return x.impl()->is_traced(); }

}  // namespace fusile
