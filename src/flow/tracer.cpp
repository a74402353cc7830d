#include "flow/tracer.h"

#include <algorithm>
#include <map>
#include <utility>

#include "flow/fold.h"
#include "flow/numbers.h"
#include "ops/elementwise.h"
#include "ops/folding.h"
#include "ops/host_values.h"
#include "ops/views.h"
#include "support/progress.h"

namespace fusile::flow {
namespace {

// Unrolling saves the launches between trips, and costs compile time in proportion to what it copies.
constexpr i64 kMostUnrolledTrips = 16;
constexpr i64 kMostUnrolledWork = 2048;

// Fewer steps of a recurrent layer take hardly more launches than its fold.
constexpr i64 kFewestFoldedTrips = 3;
// Kernels count the steps of a fold in 32 bits.
constexpr i64 kMostFoldedTrips = i64{1} << 30;

// Both arms may be computed while that takes about as long as reading and writing the tensor once more.
constexpr int kMostCheapAdditions = 96;
constexpr std::size_t kMostCheapStatements = 64;

// Each part that may be empty doubles the variants of a concatenation.
constexpr i64 kMostRaggedParts = 4;

/// Whether `results` take only a little elementwise work, beyond the nodes before `first`. No such node can fail.
bool is_cheap(const Graph& graph, NodeId first, const Values& results) {
  std::vector<bool> is_needed(graph.size() - first);
  const auto need = [&](NodeId id) {
    if (id >= first) is_needed[id - first] = true;
  };
  for (const Value result : results) need(result.id);
  int additions = 0;
  for (NodeId id = graph.size(); id-- > first;) {
    if (!is_needed[id - first]) continue;
    const Primitive& facts = primitive(graph[id].op);
    if (facts.op_class != OpClass::Leaf && facts.op_class != OpClass::View && facts.op_class != OpClass::Elementwise) {
      return false;
    }
    additions += facts.cost;
    std::ranges::for_each(graph[id].operands, need);
  }
  return additions <= kMostCheapAdditions;
}

/// Gives a variable its old value back at the end of a scope.
template <typename T>
class Restoring {
 public:
  Restoring(T& variable, T value) : variable_(variable), old_(std::exchange(variable, std::move(value))) {}
  Restoring(const Restoring&) = delete;
  Restoring& operator=(const Restoring&) = delete;
  ~Restoring() { variable_ = std::move(old_); }

 private:
  T& variable_;
  T old_;
};

}  // namespace

void trace_whole(const Script& script, Graph& graph,
                 const std::function<std::optional<int>(std::size_t, Value)>& donor_of) {
  std::unordered_map<Variable, Value> inputs;
  for (std::size_t i = 0; i < script.main.parameters.size(); ++i) {
    inputs[script.main.parameters[i]] = {&graph, graph.inputs().at(i).node};
  }
  Tracer tracer(script, graph, {.value = [&](Variable input) { return inputs.at(input); }});
  if (const Tracer::Stop stop = tracer.trace(script.main, 0); stop.position != script.main.statements.size()) {
    // Which arrays a caller may give twice is known all the same.
    for (const auto& [name, donor] : script.outputs) {
      if (donor) graph.add_output(name, graph.inputs()[*donor].node, donor);
    }
    throw Suspended(stop.obstacle);
  }
  for (std::size_t i = 0; i < script.outputs.size(); ++i) {
    const Value result = tracer.value_of(script.main.results[i]);
    if (tracer.lists().find(result) != nullptr)
      fail("the output \"{}\" is declared as a tensor, but is none", script.outputs[i].name);
    const std::optional<int> donor = donor_of ? donor_of(i, result) : std::nullopt;
    graph.add_output(script.outputs[i].name, result.id, donor ? donor : script.outputs[i].donor);
  }
}

Tracer::Tracer(const Script& script, Graph& graph, Past past)
    : script_(script), graph_(graph), past_(std::move(past)), lists_(graph) {
  graph.size_reader = [this](NodeId id) { return read_sizes(id); };
}

std::optional<std::vector<Expr>> Tracer::read_sizes(NodeId id) {
  const int number = questions_++;
  const Value value{&graph_, id};
  if (ops::is_known_on_host(value)) return std::nullopt;
  if (auto answer = has_answers_ ? past_.answer(number) : std::nullopt) return answer;
  const i64 count = graph_.sizes().pin(product(value.shape()));
  if (count == 0) return std::vector<Expr>();
  if (count > ops::kMaxFoldedElements) fail("expected a short list of sizes, got {} elements", count);
  question_ = {number, value};
  throw Suspended(Obstacle::SizeFromData);
}

bool Tracer::has_ragged_parts(const Statement& statement) const {
  const auto* operation = std::get_if<Operation>(&statement.action);
  if (operation == nullptr || !operation->joins_along || !past_.varies) return false;
  const auto is_ragged = [&](Variable part) {
    return part != kAbsent && script_.facts[part].follows_reading && !values_.contains(part) && past_.varies(part);
  };
  return std::ranges::count_if(statement.operands, is_ragged) > kMostRaggedParts;
}

Tracer::Stop Tracer::trace(const Block& block, std::size_t first) {
  // A section takes in one size that was read, so that the variants for several add up and do not multiply.
  std::optional<Variable> read_size;
  for (std::size_t position = first; position < block.statements.size(); ++position) {
    allow_interrupt();
    const Statement& statement = block.statements[position];
    for (const Variable v : statement.operands) {
      if (v == kAbsent || !past_.answer || !script_.facts[v].is_read_size) continue;
      if (position != first && read_size.value_or(v) != v) return {position, std::nullopt, Obstacle::FurtherSize};
      read_size = v;
    }
    if (has_ragged_parts(statement)) return {position, std::nullopt, Obstacle::RaggedParts, true};
    const bool is_operation = std::holds_alternative<Operation>(statement.action);
    has_answers_ = past_.answer && position == first && is_operation;
    try {
      trace(statement);
    } catch (const Suspended& suspended) {
      return {position, is_operation ? question_ : std::nullopt, suspended.obstacle, !is_operation};
    }
  }
  return {block.statements.size(), std::nullopt};
}

Value Tracer::value_of(Variable variable) {
  if (const auto known = values_.find(variable); known != values_.end()) return known->second;
  if (script_.facts[variable].constant == nullptr) return values_[variable] = past_.value(variable);
  trace_constant(variable);
  return values_.at(variable);
}

void Tracer::trace_constant(Variable variable) {
  std::map<Variable, const Statement*> needed;
  for (std::vector<Variable> pending{variable}; !pending.empty();) {
    const Variable next = pending.back();
    pending.pop_back();
    if (next == kAbsent || values_.contains(next)) continue;
    const Statement* statement = script_.facts[next].constant;
    if (needed.emplace(next, statement).second) {
      pending.insert(pending.end(), statement->operands.begin(), statement->operands.end());
    }
  }
  for (const auto& [result, statement] : needed) trace(*statement);
}

void Tracer::trace(const Statement& statement) {
  // A constant is the same in every trip.
  const auto is_settled = [&](Variable v) { return v != kAbsent && script_.facts[v].constant && values_.contains(v); };
  if (std::ranges::any_of(statement.results, is_settled)) return;

  Values results;
  try {
    if (const auto* operation = std::get_if<Operation>(&statement.action)) {
      results = apply(statement, *operation);
    } else if (const auto* on_list = std::get_if<ListOperation>(&statement.action)) {
      const Operands operands = values_of(statement.operands);
      graph_.set_origin(statement.origin);
      const std::optional<Value> result = lists_.apply(*on_list, operands);
      if (!result) throw Suspended(Obstacle::OpenList);
      results = {*result};
    } else if (const auto* branch = std::get_if<Branch>(&statement.action)) {
      results = inline_branch(statement, *branch);
    } else {
      results = inline_loop(statement, std::get<Loop>(statement.action));
    }
  } catch (const Error& error) {
    if (!statement.origin) throw;
    fail("{}: {}", describe(statement), error.what());
  }
  graph_.set_origin(nullptr);
  for (std::size_t position = 0; position < statement.results.size(); ++position) {
    if (statement.results[position] != kAbsent) values_[statement.results[position]] = results.at(position);
  }
}

Operands Tracer::values_of(const std::vector<Variable>& variables) {
  Operands values;
  values.reserve(variables.size());
  for (const Variable v : variables) values.push_back(v == kAbsent ? std::nullopt : std::optional(value_of(v)));
  return values;
}

Values Tracer::apply(const Statement& statement, const Operation& operation) {
  const Operands operands = values_of(statement.operands);
  for (const std::optional<Value>& operand : operands) lists_.require_tensor(operand);
  const NodeId before = graph_.size();
  questions_ = 0;
  graph_.set_origin(statement.origin);
  Values results = operation.trace(graph_, operands);
  work_ += 1 + graph_.size() - before;
  return operation.role == Operation::Role::Listing ? Values{lists_.add({std::move(results)})} : results;
}

Operands Tracer::inline_block(const Block& block) {
  ++work_;
  for (const Statement& statement : block.statements) {
    trace(statement);
    if (work_limit_ && work_ > *work_limit_) throw Suspended(Obstacle::LongLoop);
  }
  return values_of(block.results);
}

Values Tracer::inline_branch(const Statement& statement, const Branch& branch) {
  const Value condition = value_of(statement.operands.front());
  Values results;
  if (ops::is_known_on_host(condition)) {
    const bool holds = !graph_.sizes().is_equal(ops::as_sizes(condition).front(), 0);
    for (const auto& result : inline_block(branch.arms[holds ? 0 : 1])) results.push_back(result.value());
    return results;
  }
  const Values arms = trace_both(branch);
  graph_.set_origin(statement.origin);
  const std::size_t count = statement.results.size();
  for (std::size_t i = 0; i < count; ++i) {
    results.push_back(arms[i].id == arms[count + i].id ? arms[i] : ops::where(condition, arms[i], arms[count + i]));
  }
  return results;
}

/// The results of one arm and then those of the other, if computing both has no effect but on the time, and little.
Values Tracer::trace_both(const Branch& branch) {
  if (branch.arms[0].statements.size() + branch.arms[1].statements.size() > kMostCheapStatements)
    throw Suspended(Obstacle::CostlyArms);
  const NodeId first = graph_.size();
  Values results;
  try {
    for (const Block& arm : branch.arms) {
      for (const auto& result : inline_block(arm)) results.push_back(result.value());
    }
  } catch (const Error&) {
    throw Suspended(Obstacle::FailingArm);  // It is raised if that arm is taken.
  }
  if (!is_cheap(graph_, first, results)) throw Suspended(Obstacle::CostlyArms);
  const std::size_t count = results.size() / 2;
  for (std::size_t i = 0; i < count; ++i) {
    const Value a = results[i];
    const Value b = results[count + i];
    const bool has_list = lists_.find(a) != nullptr || lists_.find(b) != nullptr;
    if (has_list || a.dtype() != b.dtype() || !graph_.sizes().is_equal(a.shape(), b.shape()))
      throw Suspended(Obstacle::DifferentArms);
  }
  return results;
}

Values Tracer::inline_loop(const Statement& statement, const Loop& loop) {
  const auto try_fold = [&](bool could_unroll) -> std::optional<Values> {
    try {
      return is_in_fold_ ? std::nullopt : trace_as_fold(statement, loop, could_unroll);
    } catch (const Error&) {
      return std::nullopt;  // The first trip raises it.
    } catch (const Suspended&) {
      return std::nullopt;
    }
  };
  const bool scans = statement.operands.size() > Loop::kFirstCarriedOperand + loop.carried;
  const i64 trips = scans ? constant_of(value_of(statement.operands.front())).value_or(0) : 0;
  if (trips >= kFewestFoldedTrips && trips <= kMostUnrolledTrips) {
    if (std::optional<Values> results = try_fold(true)) return *std::move(results);
  }
  try {
    return unroll(statement, loop);
  } catch (const Suspended& suspended) {
    if (suspended.obstacle != Obstacle::OpenTrips && suspended.obstacle != Obstacle::LongLoop) throw;
    if (std::optional<Values> results = try_fold(false)) return *std::move(results);
    throw;
  }
}

std::optional<Values> Tracer::trace_as_fold(const Statement& statement, const Loop& loop, bool could_unroll) {
  const Operands operands = values_of(statement.operands);
  const auto always_holds = [](std::optional<Value> condition) { return !condition || constant_of(*condition) == 1; };
  const auto is_list = [&](std::optional<Value> value) { return value && lists_.find(*value) != nullptr; };
  const auto limit = operands[0] ? numbers_of(*operands[0]) : std::nullopt;
  if (!limit || !always_holds(operands[1]) || std::ranges::any_of(operands, is_list)) return std::nullopt;
  SizeEnv& sizes = graph_.sizes();
  if (!sizes.is_at_most(1, limit->front()) || !sizes.is_at_most(limit->front(), kMostFoldedTrips)) return std::nullopt;

  graph_.set_origin(statement.origin);
  const auto add_parameter = [&](std::size_t position, Type type) {
    return values_[loop.body.parameters[position]] = {&graph_,
                                                      graph_.add({.op = Op::Parameter, .type = std::move(type)})};
  };
  TracedLoop traced{.steps = limit->front(), .trip = add_parameter(0, {DType::Int64, {}})};
  Values carried;
  for (std::size_t i = 0; Loop::kFirstCarriedOperand + i < operands.size(); ++i) {
    const Value operand = *operands[Loop::kFirstCarriedOperand + i];
    Shape shape = operand.shape();
    if (i >= loop.carried) {
      shape.erase(shape.begin());
      traced.scanned.push_back(operand);
    } else if (script_.is_read(statement.results[i]) && numbers_of(operand)) {
      return std::nullopt;  // The host may be able to follow it, and would then never wait for it.
    }
    (i < loop.carried ? carried : traced.slices).push_back(add_parameter(1 + i, {operand.dtype(), shape}));
  }

  const Restoring<bool> inside(is_in_fold_, true);
  const auto trace_body = [&] {
    const Restoring<std::optional<i64>> budget(work_limit_, work_limit_.value_or(work_ + kMostUnrolledWork));
    return inline_block(loop.body);
  };
  Operands results = trace_body();
  // What a trip only passes on is no state.
  Values finals(loop.carried);
  for (std::size_t i = 0; i < loop.carried; ++i) {
    if (results[1 + i]->id != carried[i].id) continue;
    values_[loop.body.parameters[1 + i]] = finals[i] = *operands[Loop::kFirstCarriedOperand + i];
  }
  if (std::ranges::any_of(finals, &Value::graph)) results = trace_body();
  if (!always_holds(results.front()) || std::ranges::any_of(results, is_list)) return std::nullopt;

  for (std::size_t i = 0; 1 + i < results.size(); ++i) {
    if (i < loop.carried && finals[i].graph != nullptr) continue;
    const Value result = traced.results.emplace_back(*results[1 + i]);
    if (!sizes.is_at_most(1, product(result.shape()))) return std::nullopt;
    if (i >= loop.carried) continue;
    if (result.dtype() != carried[i].dtype() || !sizes.is_equal(result.shape(), carried[i].shape()))
      return std::nullopt;
    traced.states.push_back(carried[i]);
    traced.is_read.push_back(script_.is_read(statement.results[i]));
    traced.initial.push_back(*operands[Loop::kFirstCarriedOperand + i]);
  }
  if (!counter_) counter_ = sizes.derive([](std::span<const i64>) { return 0; }).as_atom()->id;
  traced.counter = *counter_;
  traced.could_unroll = could_unroll;
  graph_.set_origin(statement.origin);
  const std::optional<Values> folded = fold(std::move(traced));
  if (!folded) return std::nullopt;
  auto next = folded->begin();
  for (Value& last : finals) last = last.graph != nullptr ? last : *next++;
  finals.insert(finals.end(), next, folded->end());
  return finals;
}

Values Tracer::unroll(const Statement& statement, const Loop& loop) {
  const auto known = [&](std::optional<Value> scalar, i64 fallback) {
    const std::optional<i64> value = scalar ? constant_of(*scalar) : fallback;
    if (!value) throw Suspended(Obstacle::OpenTrips);
    return *value;
  };
  const auto operand = [&](std::size_t at) {
    return statement.operands[at] == kAbsent ? std::nullopt : std::optional(value_of(statement.operands[at]));
  };
  const i64 limit = known(operand(0), Interval{}.max);
  if (limit > (loop.prefers_fold ? 1 : kMostUnrolledTrips) && loop.body.results.front() == kAbsent)
    throw Suspended(Obstacle::LongLoop);
  bool goes_on = known(operand(1), 1) != 0;

  const Restoring<std::optional<i64>> budget(work_limit_, work_limit_.value_or(work_ + kMostUnrolledWork));
  Values state;
  for (std::size_t at = Loop::kFirstCarriedOperand; at < statement.operands.size(); ++at) state.push_back(*operand(at));
  std::vector<Values> stacks(loop.rows.size());
  for (i64 trip = 0; goes_on && trip < limit; ++trip) {
    if (trip == kMostUnrolledTrips) throw Suspended(Obstacle::LongLoop);
    graph_.set_origin(statement.origin);
    values_[loop.body.parameters.front()] = ops::from_size(graph_, trip);
    for (std::size_t i = 0; i < state.size(); ++i) {
      values_[loop.body.parameters[i + 1]] =
          i < loop.carried ? state[i] : ops::squeeze(ops::narrow(state[i], 0, trip, 1), {0});
    }
    const Operands results = inline_block(loop.body);
    goes_on = known(results.front(), 1) != 0;
    graph_.set_origin(statement.origin);
    for (std::size_t i = 0; i < loop.carried; ++i) {
      const bool has_list = lists_.find(*results[1 + i]) != nullptr || lists_.find(state[i]) != nullptr;
      if (!has_list && results[1 + i]->dtype() != state[i].dtype())
        throw Suspended(Obstacle::DifferentArms);  // The run says what is wrong.
      state[i] = *results[1 + i];
    }
    for (std::size_t i = 0; i < stacks.size(); ++i) {
      lists_.require_tensor(results[1 + loop.carried + i]);
      const Value row = ops::expand_dims(*results[1 + loop.carried + i], {0});
      if (trip > 0 && !graph_.sizes().is_equal(row.shape(), stacks[i].front().shape()))
        throw Suspended(Obstacle::DifferentArms);
      stacks[i].push_back(row);
    }
  }
  state.resize(loop.carried);
  for (const Values& rows : stacks) {
    if (rows.empty())
      throw Suspended(Obstacle::OpenTrips);  // Only the body could tell their shape, and it must have no effect.
    state.push_back(ops::concat(rows, 0));
  }
  return state;
}

}  // namespace fusile::flow
