#include "flow/readings.h"

#include <algorithm>
#include <map>
#include <unordered_map>
#include <utility>

#include "ops/folding.h"
#include "ops/host_values.h"
#include "ops/views.h"

namespace fusile::flow {
namespace {

Values read_sizes(Graph& graph, const Operands& counts) {
  Values parts;
  for (const std::optional<Value>& count : counts) parts.push_back(ops::reshape(*count, {1}));
  Values sizes;
  for (const Expr& size : ops::as_sizes(ops::concat(parts, 0))) sizes.push_back(ops::from_size(graph, size));
  return sizes;
}

/// For each statement of a block, the positions of those whose results it reads, at any depth.
using Dependencies = std::vector<std::vector<std::size_t>>;

/// Those that `is_merged` marks are left out.
std::vector<Statement> in_order(std::vector<Statement> statements, Dependencies pending, std::vector<bool> is_merged) {
  std::vector<bool> is_placed = std::move(is_merged);
  std::vector<Statement> ordered;
  for (std::size_t root = 0; root < statements.size(); ++root) {
    for (std::vector<std::size_t> path{root}; !path.empty();) {
      const std::size_t next = path.back();
      if (!is_placed[next] && !pending[next].empty()) {
        path.push_back(pending[next].back());
        pending[next].pop_back();
        continue;
      }
      if (!is_placed[next]) ordered.push_back(std::move(statements[next]));
      is_placed[next] = true;
      path.pop_back();
    }
  }
  return ordered;
}

class Merger {
 public:
  explicit Merger(std::size_t variables) : is_constant_(variables) {}

  /// Adds the variables that the block reads to `read`.
  void merge(Block& block, std::vector<Variable>& read) {
    std::vector<Statement>& statements = block.statements;
    std::unordered_map<Variable, std::size_t> writers;
    Dependencies dependencies(statements.size());
    std::vector<int> waits(statements.size());
    std::map<int, std::size_t> first_readings;
    std::vector<bool> is_merged(statements.size());
    for (std::size_t position = 0; position < statements.size(); ++position) {
      Statement& statement = statements[position];
      std::vector<Variable> needed = statement.operands;
      for (Block& inner : blocks_of(statement)) merge(inner, needed);
      for (const Variable variable : needed) {
        const auto writer = writers.find(variable);
        if (writer == writers.end()) {
          read.push_back(variable);
          continue;
        }
        dependencies[position].push_back(writer->second);
        waits[position] = std::max(waits[position], waits[writer->second]);
      }
      const bool reads_data = note(statement);
      if (reads_data || !blocks_of(statement).empty()) ++waits[position];

      std::size_t writer = position;
      if (reads_data) {
        std::size_t& first = first_readings.try_emplace(waits[position], position).first->second;
        if (std::ssize(statements[first].operands) == ops::kMaxFoldedElements) first = position;
        writer = first;
      }
      for (const Variable result : statement.results) {
        if (result != kAbsent) writers[result] = writer;
      }
      if (writer == position) continue;
      is_merged[position] = true;
      append(statements[writer].operands, statement.operands);
      append(statements[writer].results, statement.results);
      append(dependencies[writer], dependencies[position]);
    }
    append(read, block.results);
    for (std::vector<std::size_t>& sources : dependencies) std::ranges::sort(sources, std::greater());
    statements = in_order(std::move(statements), std::move(dependencies), std::move(is_merged));
  }

 private:
  template <typename T>
  static void append(std::vector<T>& list, const std::vector<T>& more) {
    list.insert(list.end(), more.begin(), more.end());
  }

  /// Notes whether its results are constants, and returns whether it is a reading of others.
  bool note(const Statement& statement) {
    const auto* operation = std::get_if<Operation>(&statement.action);
    if (operation == nullptr) return false;
    if (!std::ranges::all_of(statement.operands, [&](Variable v) { return v == kAbsent || is_constant_[v]; })) {
      return operation->role == Operation::Role::Reading;
    }
    for (const Variable result : statement.results) {
      if (result != kAbsent) is_constant_[result] = true;
    }
    return false;
  }

  std::vector<bool> is_constant_;
};

}  // namespace

Operation reading() { return {.trace = read_sizes, .role = Operation::Role::Reading}; }

void merge_readings(Block& main, std::size_t variables) {
  std::vector<Variable> read;
  Merger(variables).merge(main, read);
}

}  // namespace fusile::flow
