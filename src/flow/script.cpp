#include "flow/script.h"

#include <algorithm>
#include <utility>

#include "flow/readings.h"
#include "support/error.h"

namespace fusile::flow {
namespace {

/// Keeps the results at the positions where `statement` has one that is read.
void drop_unread_results(Statement& statement, const std::vector<bool>& is_read) {
  const std::size_t kept_anyway =
      std::holds_alternative<Loop>(statement.action) ? std::get<Loop>(statement.action).carried : 0;
  for (std::size_t position = statement.results.size(); position-- > kept_anyway;) {
    const Variable result = statement.results[position];
    if (result != kAbsent && is_read[result]) continue;
    const auto erase = [](auto& list, std::size_t at) { list.erase(list.begin() + static_cast<std::ptrdiff_t>(at)); };
    erase(statement.results, position);
    if (auto* loop = std::get_if<Loop>(&statement.action)) {
      erase(loop->body.results, position + 1);
      erase(loop->rows, position - loop->carried);
    } else {
      for (Block& arm : blocks_of(statement)) erase(arm.results, position);
    }
  }
}

void prune(Block& block, std::vector<bool>& is_read) {
  const auto read = [&](const std::vector<Variable>& variables) {
    for (const Variable variable : variables) {
      if (variable != kAbsent) is_read[variable] = true;
    }
  };
  read(block.results);
  std::vector<Statement> kept;
  for (std::size_t position = block.statements.size(); position-- > 0;) {
    Statement& statement = block.statements[position];
    const auto* operation = std::get_if<Operation>(&statement.action);
    const bool is_needed =
        (operation != nullptr && operation->is_checked) ||
        std::ranges::any_of(statement.results, [&](Variable v) { return v != kAbsent && is_read[v]; });
    if (!is_needed) continue;
    if (!blocks_of(statement).empty()) drop_unread_results(statement, is_read);
    for (Block& inner : blocks_of(statement)) prune(inner, is_read);
    read(statement.operands);
    kept.push_back(std::move(statement));
  }
  std::ranges::reverse(kept);
  block.statements = std::move(kept);
}

class Survey {
 public:
  explicit Survey(std::vector<Script::Facts>& facts) : facts_(facts), depths_(facts.size()) {}

  void visit(Block& block) {
    const std::size_t depth = positions_.size();
    positions_.push_back(0);
    for (const Variable parameter : block.parameters) depths_[parameter] = depth;
    for (Statement& statement : block.statements) {
      read(statement.operands, &statement);
      for (Block& inner : blocks_of(statement)) visit(inner);
      const auto* operation = std::get_if<Operation>(&statement.action);
      const bool is_constant =
          operation != nullptr && operation->role != Operation::Role::Listing &&
          std::ranges::all_of(statement.operands, [&](Variable v) { return v == kAbsent || facts_[v].constant; });
      const bool is_reading = !is_constant && operation != nullptr && operation->role == Operation::Role::Reading;
      const bool follows_reading = is_reading || std::ranges::any_of(statement.operands, [&](Variable v) {
                                     return v != kAbsent && facts_[v].follows_reading;
                                   });
      for (const Variable result : statement.results) {
        if (result == kAbsent) continue;
        depths_[result] = depth;
        facts_[result].constant = is_constant ? &statement : nullptr;
        facts_[result].is_read_size = is_reading;
        facts_[result].follows_reading = follows_reading;
      }
      ++positions_.back();
    }
    read(block.results, nullptr);
    positions_.pop_back();
  }

 private:
  void read(const std::vector<Variable>& variables, const Statement* reader) {
    for (const Variable variable : variables) {
      if (variable == kAbsent) continue;
      Script::Facts& facts = facts_[variable];
      const std::size_t position = positions_.at(depths_[variable]);
      const bool is_sole_read = depths_[variable] + 1 == positions_.size() && facts.last_read != position;
      facts.consumer = is_sole_read ? reader : nullptr;
      facts.last_read = position;
    }
  }

  std::vector<Script::Facts>& facts_;
  /// By variable: how many blocks lie around its own.
  std::vector<std::size_t> depths_;
  /// Of the statement at hand in each open block.
  std::vector<std::size_t> positions_;
};

}  // namespace

std::ptrdiff_t ListOperation::index_of(std::optional<i64> position, std::size_t length) const {
  const auto count = static_cast<i64>(length);
  const i64 last = kind == Kind::Insert ? count : count - 1;
  const i64 given = position.value_or(last);
  if (given < -count || given > last) fail("position {} is out of range for a sequence of {}", given, count);
  return given < 0 ? given + count : given;
}

std::span<Block> blocks_of(Statement& statement) {
  if (auto* branch = std::get_if<Branch>(&statement.action)) return branch->arms;
  if (auto* loop = std::get_if<Loop>(&statement.action)) return {&loop->body, 1};
  return {};
}

std::string describe(const Statement& statement) {
  return fmt::format("{} \"{}\"", statement.origin->op_type, statement.origin->name);
}

Variable Script::add_variable() {
  facts.emplace_back();
  return static_cast<Variable>(facts.size()) - 1;
}

Variable Script::add_operation(Block& block, std::shared_ptr<const Origin> origin, std::vector<Variable> operands,
                               std::function<Value(Graph&, const Operands&)> trace) {
  const Variable result = add_variable();
  const auto listed = [trace = std::move(trace)](Graph& graph, const Operands& in) { return Values{trace(graph, in)}; };
  block.statements.push_back({std::move(origin), std::move(operands), {result}, Operation{listed}});
  return result;
}

void Script::finish() {
  std::vector<bool> is_read(facts.size());
  prune(main, is_read);
  merge_readings(main, facts.size());
  facts.assign(facts.size(), {});
  Survey(facts).visit(main);
}

}  // namespace fusile::flow
