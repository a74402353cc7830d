#include "frontend/tensor/derivatives.h"

#include "autodiff/batching.h"
#include "frontend/tensor/control_rules.h"
#include "frontend/tensor/queue.h"

namespace fusile::lazy {
namespace {

/// The results of the operation's body. Its own sizes come before the body's.
Values trace_body(const RuleCall& in, const Values& arguments) {
  const Function& body = *in.operation.bodies.front();
  return pick(trace_variables(body, in.graph, arguments, in.sizes.last(body.sizes.size())), body.results);
}

/// The arguments of the body, where those at `positions` are nodes of their own.
Values with_aliases(const RuleCall& in, const std::vector<i64>& positions) {
  Values arguments = part_of(in.operands, 0, in.operation.bodies.front()->parameters.size());
  for (const i64 position : positions) arguments[position] = autodiff::alias(arguments[position]);
  return arguments;
}

/// Its attributes are the number of arguments that vary, their positions, and those of the results with cotangents.
Values trace_gradients(const RuleCall& in) {
  const std::vector<i64> by = part_of(in.operation.fixed, 1, in.integer(0));
  const Values arguments = with_aliases(in, by);
  const Values results = trace_body(in, arguments);
  const Values cotangents = part_of(in.operands, arguments.size());
  return joined(results,
                autodiff::pull_back(pick(results, in.integers(1 + by.size())), pick(arguments, by), cotangents));
}

Values trace_tangents(const RuleCall& in) {
  const Values arguments = with_aliases(in, in.integers());
  const Values results = trace_body(in, arguments);
  return joined(
      results, autodiff::push_forward(results, pick(arguments, in.integers()), part_of(in.operands, arguments.size())));
}

Values trace_batch(const RuleCall& in) {
  Values arguments = in.operands;
  for (const i64 position : in.integers()) {
    const Value batch = arguments[position];
    const Type member{batch.dtype(), part_of(batch.shape(), 1)};
    arguments[position] = {&in.graph, in.graph.add({.op = Op::Parameter, .type = member})};
  }
  return autodiff::vectorize(trace_body(in, arguments), pick(arguments, in.integers()),
                             pick(in.operands, in.integers()), in.sizes.front());
}

std::vector<TensorType> result_types(const Function& function) {
  std::vector<TensorType> types;
  for (const TensorType* type : pick(function.types(), function.results)) types.push_back(*type);
  return types;
}

/// Appends those that are present to `operands`, and their positions to `positions`.
void append_present(const Changes& changes, Tensors& operands, std::vector<i64>& positions) {
  for (i64 i = 0; i < std::ssize(changes); ++i) {
    if (!changes[i]) continue;
    positions.push_back(i);
    operands.push_back(*changes[i]);
  }
}

}  // namespace

Tensors pull_back(const std::shared_ptr<const Function>& function, const Tensors& arguments,
                  const std::vector<std::size_t>& by, const Changes& cotangents) {
  if (function->has_control_flow) return pull_back_in_steps(*function, arguments, by, cotangents);
  Operation operation{.name = "grad", .role = Role::Transform, .fixed = {std::ssize(by)}, .bodies = {function}};
  operation.fixed.insert(operation.fixed.end(), by.begin(), by.end());
  operation.results = joined(result_types(*function), pick(function->parameters, by));
  Tensors operands = arguments;
  append_present(cotangents, operands, operation.fixed);
  return enqueue_list(std::move(operation), std::move(operands), trace_gradients);
}

Tensors push_forward(const std::shared_ptr<const Function>& function, const Tensors& arguments,
                     const Changes& tangents) {
  if (function->has_control_flow) return push_forward_in_steps(*function, arguments, tangents);
  Operation operation{.name = "jvp", .role = Role::Transform, .bodies = {function}};
  operation.results = joined(result_types(*function), result_types(*function));
  Tensors operands = arguments;
  append_present(tangents, operands, operation.fixed);
  return enqueue_list(std::move(operation), std::move(operands), trace_tangents);
}

Tensors vectorize(const std::shared_ptr<const Function>& function, const Tensors& arguments, i64 count) {
  if (function->has_control_flow) return vectorize_in_steps(*function, arguments, count);
  Operation operation{
      .name = "vmap", .role = Role::Map, .sizes = {count}, .bodies = {function}, .results = result_types(*function)};
  for (TensorType& type : operation.results) type.shape.insert(type.shape.begin(), count);
  for (i64 i = 0; i < std::ssize(arguments); ++i) {
    if (arguments[i].shape().size() > function->parameters[i].shape.size()) operation.fixed.push_back(i);
  }
  return enqueue_list(std::move(operation), arguments, trace_batch);
}

}  // namespace fusile::lazy
