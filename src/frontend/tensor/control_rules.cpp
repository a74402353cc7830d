#include "frontend/tensor/control_rules.h"

#include <algorithm>
#include <functional>
#include <numeric>
#include <ranges>

#include "autodiff/derivatives.h"
#include "frontend/tensor/checkpoints.h"
#include "frontend/tensor/queue.h"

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

void accumulate(std::optional<Tensor>& total, const Tensor& term) { total = total ? *total + term : term; }

/// For each result of the operation: whether it may vary, if the operands that are marked do.
std::vector<bool> varying_results(const Operation& operation, const std::vector<bool>& operands);

/// The same for a function and its parameters.
std::vector<bool> varying_results(const Function& function, std::vector<bool> varies) {
  for (const auto& [operation, operands] : function.statements) {
    std::ranges::copy(varying_results(*operation, pick(varies, operands)), std::back_inserter(varies));
  }
  return pick(varies, function.results);
}

std::vector<bool> varying_results(const Operation& operation, const std::vector<bool>& operands) {
  if (operation.role == Role::Map) return varying_results(*operation.bodies.front(), operands);
  const bool has_varying = operation.role != Role::Detached && std::ranges::any_of(operands, std::identity());
  std::vector<bool> varies;
  varies.reserve(operation.results.size());
  for (const TensorType& type : operation.results)
    varies.push_back(has_varying && autodiff::is_differentiable(type.dtype));
  return varies;
}

/// For each carried value: whether it varies in any trip, if the loop's operands that are marked do. The others must
/// get no derivative, not even zeros, which an infinite slope would turn into NaN.
std::vector<bool> varying_state(const Operation& loop, std::vector<bool> varies) {
  for (bool grows = true; std::exchange(grows, false);) {
    const std::vector<bool> next = varying_results(*loop.bodies[1], pick(varies, places_of_body(loop, 1)));
    for (std::size_t i = 0; i < next.size(); ++i) {
      if (next[i] && !varies[i]) varies[i] = grows = true;
    }
  }
  varies.resize(loop.results.size());
  return varies;
}

std::vector<bool> marked(std::size_t count, const Places& places) {
  std::vector<bool> marks(count);
  for (const std::size_t place : places) marks[place] = true;
  return marks;
}

std::vector<bool> present(const Changes& changes) {
  std::vector<bool> marks(changes.size());
  for (std::size_t i = 0; i < changes.size(); ++i) marks[i] = changes[i].has_value();
  return marks;
}

/// The operands that carry a gradient back: those at `by` that are read, and the carried values that lie between one
/// at `by` and a result with a cotangent.
Places gradient_carriers(const Operation& loop, std::size_t count, const Places& by, const Changes& cotangents) {
  const std::vector<bool> varies = varying_state(loop, marked(count, by));
  const auto has_effect = [&](std::size_t i) {
    if (cotangents[i]) return true;
    const std::vector<bool> reached = varying_state(loop, marked(count, {i}));
    return std::ranges::any_of(std::views::iota(std::size_t{0}, reached.size()),
                               [&](std::size_t other) { return reached[other] && cotangents[other]; });
  };
  Places carriers;
  for (std::size_t i = 0; i < count; ++i) {
    if (i < varies.size() ? varies[i] && has_effect(i) : std::ranges::count(by, i) > 0) carriers.push_back(i);
  }
  return carriers;
}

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

/// The state before each trip comes from the nearest checkpoint.
Tensors pull_back_loop(const Operation& loop, const Tensors& operands, const Places& by, const Changes& cotangents) {
  const std::size_t carried = loop.results.size();
  const Tensors initial = part_of(operands, 0, carried);
  const Checkpoints checkpoints(initial);
  // It carries the state, the slots and the trips so far.
  const auto advance = [&](const Tensors& start, const std::function<Tensor(const Tensors&)>& goes_on) {
    const auto step = [&](const Tensors& in) {
      const Tensors state = run_body(loop, 1, operands, part_of(in, 0, carried));
      const Tensor trips = in.back() + 1;
      return joined(joined(state, checkpoints.write(part_of(in, carried, carried), state, trips)), {trips});
    };
    return while_loop(goes_on, step, start);
  };
  const Tensors end =
      advance(joined(joined(initial, checkpoints.start(initial)), {zeros({}, DType::Int64)}),
              [&](const Tensors& in) { return run_body(loop, 0, operands, part_of(in, 0, carried)).front(); });

  const Places varying = gradient_carriers(loop, operands.size(), by, cotangents);
  // It carries the gradients and the trips that remain.
  const auto step_back = [&](const Tensors& slots, const Tensors& in) {
    const Tensor trip = in.back() - 1;
    Changes of_state(carried);
    for (std::size_t i = 0; i < varying.size() && varying[i] < carried; ++i) of_state[varying[i]] = in[i];
    Tensors next = gradients_through(loop.bodies[1], places_of_body(loop, 1),
                                     with_state(operands, checkpoints.read(slots, trip)), varying, of_state);
    for (std::size_t i = 0; i < varying.size(); ++i) {
      if (varying[i] >= carried) next[i] = next[i] + in[i];
    }
    return joined(next, {trip});
  };
  // And this the gradients, the slots and those trips. A loop that writes the slots copies them when it starts.
  const auto run_back = [&](const Tensors& in) {
    const Tensor known = checkpoints.latest_before(in.back());
    const Tensors old = part_of(in, varying.size(), carried);
    const Tensors reached = advance(joined(joined(checkpoints.read(old, known), old), {known}),
                                    [&](const Tensors& now) { return now.back() < in.back() - 1; });
    const Tensors slots = part_of(reached, carried, carried);
    const Tensor first = checkpoints.first_of_run(in.back() - 1);
    const Tensors back =
        while_loop([&](const Tensors& now) { return now.back() > first; }, std::bind_front(step_back, slots),
                   joined(part_of(in, 0, varying.size()), {in.back()}));
    return joined(joined(part_of(back, 0, varying.size()), slots), {first});
  };
  Changes all = cotangents;
  all.resize(operands.size());
  const Tensors start = joined(dense(pick(all, varying), pick(operands, varying)), part_of(end, carried));
  const Tensors totals = while_loop([](const Tensors& in) { return in.back() > 0; }, run_back, start);
  for (std::size_t i = 0; i < varying.size(); ++i) all[varying[i]] = totals[i];
  return dense(pick(all, by), pick(operands, by));
}

Tensors push_forward_loop(const Operation& loop, const Tensors& operands, const Changes& tangents) {
  const std::size_t carried = loop.results.size();
  const Tensors initial = part_of(operands, 0, carried);
  const Places places = places_of_body(loop, 1);
  const std::vector<bool> varies = varying_state(loop, present(tangents));
  const auto step = [&](const Tensors& in) {
    Changes now = tangents;
    for (std::size_t i = 0; i < carried; ++i) {
      if (varies[i]) now[i] = in[carried + i];
    }
    return push_forward(loop.bodies[1], pick(with_state(operands, part_of(in, 0, carried)), places), pick(now, places));
  };
  return while_loop([&](const Tensors& in) { return run_body(loop, 0, operands, part_of(in, 0, carried)).front(); },
                    step, joined(initial, dense(tangents, initial)));
}

Tensor as_batch(const Tensor& x, const TensorType& member, i64 count) {
  return x.shape().size() > member.shape.size() ? x : broadcast_to(x, joined({count}, member.shape));
}

/// Each member of the batch takes one or the other. `if_true` is batched.
Tensor choose(const Tensor& conditions, const Tensor& if_true, const Tensor& if_false) {
  return where(expand_dims(conditions, ops::axis_range(1, if_true.ndim())), if_true, if_false);
}

Tensors choose_members(const Tensor& conditions, const Tensors& if_true, const Tensors& if_false) {
  Tensors chosen;
  for (std::size_t i = 0; i < if_true.size(); ++i) chosen.push_back(choose(conditions, if_true[i], if_false[i]));
  return chosen;
}

/// Whether running it for an idle member may do more than give a useless value.
bool may_harm(const Function& body) { return body.may_fault || body.has_control_flow; }

/// The results for the members that are `active`; those of the others mean nothing. No derivative reaches an idle
/// member's arguments. Where it could still do harm, or add a NaN to the gradient of a shared argument, it repeats the
/// work of the first active member. A body that may harm needs one.
Tensors vectorize_for(const Tensor& active, const std::shared_ptr<const Function>& body, Tensors arguments, i64 count) {
  const auto may_vary = [](const Tensor& x) { return is_traced(x) && is_differentiable(x); };
  const auto is_batched = [&](std::size_t i) { return arguments[i].shape().size() > body->parameters[i].shape.size(); };
  bool repeats = may_harm(*body);
  for (std::size_t i = 0; i < arguments.size(); ++i) repeats = repeats || (!is_batched(i) && may_vary(arguments[i]));
  const std::optional<Tensor> first = repeats && count > 0 ? std::optional(argmax(active)) : std::nullopt;
  for (std::size_t i = 0; i < arguments.size(); ++i) {
    Tensor& x = arguments[i];
    if (is_batched(i) && (first || may_vary(x))) {
      x = choose(active, x, stop_gradient(first ? take(x, *first, 0) : x));
    } else if (may_vary(x)) {
      x = where(any(active), x, stop_gradient(x));
    }
  }
  return vectorize(body, arguments, count);
}

Tensors vectorize_branch(const Operation& branch, const Tensors& operands, i64 count) {
  const auto arm = [&](std::size_t side, const Tensor& active) {
    const auto run = [&] {
      return vectorize_for(active, branch.bodies[side], pick(operands, places_of_arm(branch, side)), count);
    };
    const auto skip = [&] {
      Tensors results;
      for (const TensorType& type : branch.results) results.push_back(zeros(joined({count}, type.shape), type.dtype));
      return results;
    };
    return may_harm(*branch.bodies[side]) ? cond(any(active), run, skip) : run();
  };
  const Tensors if_true = arm(0, operands[0]);
  return choose_members(operands[0], if_true, arm(1, ~operands[0]));
}

/// It goes on while any member does, and the others keep their state.
Tensors vectorize_loop(const Operation& loop, const Tensors& operands, i64 count) {
  const auto arguments = [&](std::size_t which, const Tensors& state) {
    return pick(with_state(operands, state), places_of_body(loop, which));
  };
  const auto active = [&](const Tensors& state) {
    return vectorize(loop.bodies[0], arguments(0, state), count).front();
  };
  const auto step = [&](const Tensors& state) {
    const Tensor goes_on = active(state);
    return choose_members(goes_on, vectorize_for(goes_on, loop.bodies[1], arguments(1, state), count), state);
  };
  Tensors initial;
  for (const TensorType& member : loop.results) initial.push_back(as_batch(operands[initial.size()], member, count));
  return while_loop([&](const Tensors& state) { return any(active(state)); }, step, initial);
}

}  // namespace

Tensors pull_back_in_steps(const Function& function, const Tensors& arguments, const Places& by,
                           const Changes& cotangents) {
  const std::vector<const TensorType*> types = function.types();
  Tensors variables = arguments;
  std::vector<bool> varies = marked(arguments.size(), by);
  for (const auto& [operation, operands] : function.statements) {
    std::ranges::move(enqueue(operation, pick(variables, operands)), std::back_inserter(variables));
    std::ranges::copy(varying_results(*operation, pick(varies, operands)), std::back_inserter(varies));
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
    const std::vector<bool> varies = operation.role == Role::Loop ? varying_state(operation, present(own))
                                                                  : varying_results(operation, present(own));
    const Tensors results = std::ranges::none_of(varies, std::identity()) ? enqueue(statement.operation, operands)
                            : operation.role == Role::Branch              ? branch_on(operands.front(), through_arm)
                            : operation.role == Role::Loop                ? push_forward_loop(operation, operands, own)
                                                           : push_forward(alone(statement, types), operands, own);
    variables = joined(std::move(variables), part_of(results, 0, operation.results.size()));
    for (std::size_t i = 0; i < varies.size(); ++i) {
      changes.push_back(varies[i] ? std::optional(results[varies.size() + i]) : std::nullopt);
    }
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
      return operands[0].ndim() == 0 ? branch_on(operands[0], arm) : vectorize_branch(operation, operands, count);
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
