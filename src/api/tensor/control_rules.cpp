#include "api/tensor/control_rules.h"

#include <algorithm>
#include <numeric>
#include <ranges>

#include "api/tensor/queue.h"
#include "autodiff/derivatives.h"

namespace fusile::lazy {
namespace {

using Statement = Function::Statement;
using Places = std::vector<std::size_t>;

bool is_differentiable(const Tensor& x) { return autodiff::is_differentiable(x.dtype()); }

/// The statement as a function of its operands.
std::shared_ptr<const Function> alone(const Statement& statement, const std::vector<const TensorType*>& types) {
  Function single{.statements = {{statement.operation}}};
  for (const int operand : statement.operands) {
    single.statements.front().operands.push_back(static_cast<int>(single.parameters.size()));
    single.parameters.push_back(*types[operand]);
  }
  for (std::size_t i = 0; i < statement.operation->results.size(); ++i) {
    single.results.push_back(static_cast<int>(single.parameters.size() + i));
  }
  single.finish();
  return std::make_shared<const Function>(std::move(single));
}

/// Where the operands of a branch have the parameters of one arm.
Places places_of_arm(const Operation& branch, std::size_t side) {
  Places places(branch.bodies[side]->parameters.size());
  std::iota(places.begin(), places.end(), 1 + (side * branch.bodies[0]->parameters.size()));
  return places;
}

/// The same for a loop, whose first body is its condition.
Places places_of_body(const Operation& loop, std::size_t which) {
  const std::size_t carried = loop.results.size();
  Places places(loop.bodies[which]->parameters.size());
  std::iota(places.begin(), places.end(), 0);
  for (std::size_t& place : places | std::views::drop(carried))
    place += which * (loop.bodies[0]->parameters.size() - carried);
  return places;
}

/// A loop's operands, with `state` for what it carries.
template <typename T>
std::vector<T> with_state(std::vector<T> operands, const Tensors& state) {
  std::ranges::copy(state, operands.begin());
  return operands;
}

Tensors run_body(const Operation& loop, std::size_t which, const Tensors& operands, const Tensors& state) {
  return replay(*loop.bodies[which], pick(with_state(operands, state), places_of_body(loop, which)));
}

Tensors branch_on(const Tensor& condition, const std::function<Tensors(std::size_t side)>& arm) {
  return cond(condition, [&] { return arm(0); }, [&] { return arm(1); });
}

/// With zeros like `values` for what is absent.
Tensors dense(const Changes& changes, const Tensors& values) {
  Tensors all;
  for (std::size_t i = 0; i < values.size(); ++i) all.push_back(changes[i] ? *changes[i] : zeros_like(values[i]));
  return all;
}

Changes where_differentiable(const Tensors& tensors) {
  Changes changes;
  for (const Tensor& x : tensors) changes.push_back(is_differentiable(x) ? std::optional(x) : std::nullopt);
  return changes;
}

void accumulate(std::optional<Tensor>& total, const Tensor& term) { total = total ? *total + term : term; }

/// For each operand at `by`: its gradient through one body, which has the operands at `places`.
Tensors gradients_through(const std::shared_ptr<const Function>& body, const Places& places, const Tensors& operands,
                          const Places& by, const Changes& cotangents) {
  Places own;
  for (std::size_t i = 0; i < places.size(); ++i) {
    if (std::ranges::count(by, places[i]) > 0) own.push_back(i);
  }
  const Tensors gradients = part_of(pull_back(body, pick(operands, places), own, cotangents), body->results.size());
  Changes all(operands.size());
  for (std::size_t i = 0; i < own.size(); ++i) all[places[own[i]]] = gradients[i];
  return dense(pick(all, by), pick(operands, by));
}

/// No trip's state is kept, so each is reached again from the start: the time is quadratic in the trips.
Tensors pull_back_loop(const Operation& loop, const Tensors& operands, const Places& by, const Changes& cotangents) {
  const std::size_t carried = loop.results.size();
  const Tensors initial = part_of(operands, 0, carried);
  const auto counted = [&](const std::function<Tensor(const Tensors& state, const Tensor& trips)>& goes_on) {
    return while_loop([&](const Tensors& in) { return goes_on(part_of(in, 0, carried), in.back()); },
                      [&](const Tensors& in) {
                        return joined(run_body(loop, 1, operands, part_of(in, 0, carried)), {in.back() + 1});
                      },
                      joined(initial, {zeros({}, DType::Int64)}));
  };
  const Tensor trips =
      counted([&](const Tensors& state, const Tensor&) { return run_body(loop, 0, operands, state).front(); }).back();

  Places varying;
  for (std::size_t i = 0; i < operands.size(); ++i) {
    if (i < carried ? is_differentiable(operands[i]) : std::ranges::count(by, i) > 0) varying.push_back(i);
  }
  const auto step_back = [&](const Tensors& in) {
    const Tensor trip = in.back() - 1;
    const Tensors state = part_of(counted([&](const Tensors&, const Tensor& done) { return done < trip; }), 0, carried);
    Changes of_state(carried);
    for (std::size_t i = 0; i < varying.size() && varying[i] < carried; ++i) of_state[varying[i]] = in[i];
    Tensors next =
        gradients_through(loop.bodies[1], places_of_body(loop, 1), with_state(operands, state), varying, of_state);
    for (std::size_t i = 0; i < varying.size(); ++i) {
      if (varying[i] >= carried) next[i] = next[i] + in[i];
    }
    return joined(next, {trip});
  };
  Changes all = cotangents;
  all.resize(operands.size());
  const Tensors start = joined(dense(pick(all, varying), pick(operands, varying)), {trips});
  const Tensors totals = while_loop([](const Tensors& in) { return in.back() > 0; }, step_back, start);
  for (std::size_t i = 0; i < varying.size(); ++i) all[varying[i]] = totals[i];
  return dense(pick(all, by), pick(operands, by));
}

Tensors push_forward_loop(const Operation& loop, const Tensors& operands, const Changes& tangents) {
  const std::size_t carried = loop.results.size();
  const Tensors initial = part_of(operands, 0, carried);
  const Places places = places_of_body(loop, 1);
  const auto step = [&](const Tensors& in) {
    Changes now = tangents;
    std::ranges::copy(where_differentiable(part_of(in, carried)), now.begin());
    return push_forward(loop.bodies[1], pick(with_state(operands, part_of(in, 0, carried)), places), pick(now, places));
  };
  return while_loop([&](const Tensors& in) { return run_body(loop, 0, operands, part_of(in, 0, carried)).front(); },
                    step, joined(initial, dense(tangents, initial)));
}

Tensor as_batch(const Tensor& x, const TensorType& member, i64 count) {
  return x.shape().size() > member.shape.size() ? x : broadcast_to(x, joined({count}, member.shape));
}

/// Each member of the batch takes one or the other.
Tensors choose_members(const Tensor& conditions, const Tensors& if_true, const Tensors& if_false) {
  Tensors chosen;
  for (std::size_t i = 0; i < if_true.size(); ++i) {
    const Tensor aligned = expand_dims(conditions, ops::axis_range(1, if_true[i].ndim()));
    chosen.push_back(where(aligned, if_true[i], if_false[i]));
  }
  return chosen;
}

/// It goes on while any member does, and the others keep their state.
Tensors vectorize_loop(const Operation& loop, const Tensors& operands, i64 count) {
  const auto body = [&](std::size_t which, const Tensors& state) {
    return vectorize(loop.bodies[which], pick(with_state(operands, state), places_of_body(loop, which)), count);
  };
  Tensors initial;
  for (const TensorType& member : loop.results) initial.push_back(as_batch(operands[initial.size()], member, count));
  return while_loop([&](const Tensors& state) { return any(body(0, state).front()); },
                    [&](const Tensors& state) { return choose_members(body(0, state).front(), body(1, state), state); },
                    initial);
}

}  // namespace

Tensors pull_back_in_steps(const Function& function, const Tensors& arguments, const Places& by,
                           const Changes& cotangents) {
  const std::vector<const TensorType*> types = function.types();
  Tensors variables = arguments;
  std::vector<bool> varies(arguments.size());
  for (const std::size_t position : by) varies[position] = true;
  for (const auto& [operation, operands] : function.statements) {
    const bool has_varying = std::ranges::any_of(operands, [&](int operand) { return varies[operand]; });
    for (const Tensor& result : enqueue(operation, pick(variables, operands))) {
      variables.push_back(result);
      varies.push_back(has_varying && is_differentiable(result));
    }
  }

  Changes totals(variables.size());
  for (std::size_t i = 0; i < cotangents.size(); ++i) {
    if (cotangents[i] && varies[function.results[i]]) accumulate(totals[function.results[i]], *cotangents[i]);
  }
  std::size_t end = variables.size();
  for (const Statement& statement : function.statements | std::views::reverse) {
    const Operation& operation = *statement.operation;
    end -= operation.results.size();
    const Changes own = part_of(totals, end, operation.results.size());
    if (std::ranges::none_of(own, &std::optional<Tensor>::has_value)) continue;
    const Tensors operands = pick(variables, statement.operands);
    Places varying;
    for (std::size_t i = 0; i < operands.size(); ++i) {
      if (varies[statement.operands[i]]) varying.push_back(i);
    }
    const auto through_arm = [&](std::size_t side) {
      return gradients_through(operation.bodies[side], places_of_arm(operation, side), operands, varying, own);
    };
    const Tensors gradients = operation.role == Role::Branch ? branch_on(operands.front(), through_arm)
                              : operation.role == Role::Loop
                                  ? pull_back_loop(operation, operands, varying, own)
                                  : part_of(pull_back(alone(statement, types), operands, varying, own), own.size());
    for (std::size_t i = 0; i < varying.size(); ++i) accumulate(totals[statement.operands[varying[i]]], gradients[i]);
  }
  return joined(pick(variables, function.results), dense(pick(totals, by), pick(arguments, by)));
}

Tensors push_forward_in_steps(const Function& function, const Tensors& arguments, const Changes& tangents) {
  const std::vector<const TensorType*> types = function.types();
  Tensors variables = arguments;
  Changes changes = tangents;
  changes.resize(variables.size());
  for (const Statement& statement : function.statements) {
    const Operation& operation = *statement.operation;
    const Tensors operands = pick(variables, statement.operands);
    const Changes own = pick(changes, statement.operands);
    const auto through_arm = [&](std::size_t side) {
      const Places places = places_of_arm(operation, side);
      return push_forward(operation.bodies[side], pick(operands, places), pick(own, places));
    };
    const Tensors results = std::ranges::none_of(own, &std::optional<Tensor>::has_value)
                                ? enqueue(statement.operation, operands)
                            : operation.role == Role::Branch ? branch_on(operands.front(), through_arm)
                            : operation.role == Role::Loop   ? push_forward_loop(operation, operands, own)
                                                             : push_forward(alone(statement, types), operands, own);
    variables = joined(std::move(variables), part_of(results, 0, operation.results.size()));
    changes = joined(std::move(changes), where_differentiable(part_of(results, operation.results.size())));
    changes.resize(variables.size());
  }
  const Tensors results = pick(variables, function.results);
  return joined(results, dense(pick(changes, function.results), results));
}

Tensors vectorize_in_steps(const Function& function, const Tensors& arguments, i64 count) {
  const std::vector<const TensorType*> types = function.types();
  Tensors variables = arguments;
  const auto is_batched = [&](int variable) {
    return variables[variable].shape().size() > types[variable]->shape.size();
  };
  for (const Statement& statement : function.statements) {
    const Operation& operation = *statement.operation;
    const Tensors operands = pick(variables, statement.operands);
    const auto arm = [&](std::size_t side) {
      return vectorize(operation.bodies[side], pick(operands, places_of_arm(operation, side)), count);
    };
    const auto branch = [&] {
      return operands[0].ndim() == 0 ? branch_on(operands[0], arm) : choose_members(operands[0], arm(0), arm(1));
    };
    const Tensors results = std::ranges::none_of(statement.operands, is_batched)
                                ? enqueue(statement.operation, operands)
                            : operation.role == Role::Branch ? branch()
                            : operation.role == Role::Loop   ? vectorize_loop(operation, operands, count)
                                                             : vectorize(alone(statement, types), operands, count);
    variables = joined(std::move(variables), results);
  }
  Tensors results;
  for (const int result : function.results) results.push_back(as_batch(variables[result], *types[result], count));
  return results;
}

}  // namespace fusile::lazy
