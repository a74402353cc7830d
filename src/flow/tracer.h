// Traces a script into a graph, for as long as no decision needs the data.
#pragma once

#include <exception>
#include <functional>
#include <optional>
#include <unordered_map>
#include <vector>

#include "flow/lists.h"
#include "flow/obstacle.h"
#include "flow/script.h"

namespace fusile::flow {

/// Thrown where tracing cannot go on until what was traced so far has run. It is no `Error`.
struct Suspended : std::exception {
  explicit Suspended(Obstacle obstacle) : obstacle(obstacle) {}

  Obstacle obstacle;
};

/// Adds the nodes and the outputs to `graph`, which has the inputs. Throws `Suspended` unless the script is one graph.
/// Where `donor_of` gives an input for the value of an output, that one is its donor, and not the script's.
void trace_whole(const Script& script, Graph& graph,
                 const std::function<std::optional<int>(std::size_t output, Value)>& donor_of = nullptr);

/// An operation needs the elements of a tensor as sizes.
struct Question {
  /// How often the operation had asked for sizes before. That identifies the question when it is traced again.
  int number = 0;
  Value value;
};

class Tracer {
 public:
  /// What ran before the first statement that is traced.
  struct Past {
    std::function<Value(Variable)> value;
    /// To a question of that statement, if it has been answered.
    std::function<std::optional<std::vector<Expr>>(int number)> answer;
    /// Whether it is a tensor with a size that may differ from run to run.
    std::function<bool(Variable)> varies;
  };

  struct Stop {
    /// Of the first statement that was not traced.
    std::size_t position = 0;
    std::optional<Question> question;
    Obstacle obstacle = Obstacle::SizeFromData;
    /// Whether the host carries that statement out, as it does a branch or a loop. Otherwise the next trace starts with
    /// it.
    bool is_for_host = false;
  };

  Tracer(const Script& script, Graph& graph, Past past);
  Tracer(const Tracer&) = delete;
  Tracer& operator=(const Tracer&) = delete;
  ~Tracer() { graph_.size_reader = nullptr; }

  /// Branches and loops are inlined, or become folds, where they can.
  Stop trace(const Block& block, std::size_t first);

  Value value_of(Variable variable);
  /// Those that have been traced, or taken from the past.
  [[nodiscard]] const std::unordered_map<Variable, Value>& values() const { return values_; }
  Lists& lists() { return lists_; }

 private:
  [[nodiscard]] bool has_ragged_parts(const Statement& statement) const;
  void trace(const Statement& statement);
  Operands values_of(const std::vector<Variable>& variables);
  Values apply(const Statement& statement, const Operation& operation);
  void trace_constant(Variable variable);
  /// Returns the results, with nothing for one that is absent.
  Operands inline_block(const Block& block);
  Values inline_branch(const Statement& statement, const Branch& branch);
  Values trace_both(const Branch& branch);
  Values inline_loop(const Statement& statement, const Loop& loop);
  /// Nothing unless the trips can be counted, and all have the same shapes.
  std::optional<Values> trace_as_fold(const Statement& statement, const Loop& loop, bool could_unroll);
  Values unroll(const Statement& statement, const Loop& loop);
  std::optional<std::vector<Expr>> read_sizes(NodeId id);

  const Script& script_;
  Graph& graph_;
  Past past_;
  std::unordered_map<Variable, Value> values_;
  Lists lists_;

  bool has_answers_ = false;
  int questions_ = 0;
  std::optional<Question> question_;
  /// The statements and nodes traced so far, and how many there may be before unrolling gives up.
  i64 work_ = 0;
  std::optional<i64> work_limit_;
  bool is_in_fold_ = false;
  /// The size symbol in which all folds count their steps.
  std::optional<int> counter_;
};

}  // namespace fusile::flow
