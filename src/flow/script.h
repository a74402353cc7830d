// A model as a tree of blocks: operations that are yet to be traced, and the branches and loops between them.
//
// Nothing here has a shape. A block is traced only once the shapes that reach it are known, so a branch that is never
// taken is never checked against them.
#pragma once

#include <array>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <variant>
#include <vector>

#include "fusile/info.h"
#include "ops/value.h"

namespace fusile::flow {

/// Names a value. A block sees the variables of all blocks around it.
using Variable = int;
/// An operand that is left out, or a result that has no name.
inline constexpr Variable kAbsent = -1;

using ops::Value;
using Values = std::vector<Value>;
using Operands = std::vector<std::optional<Value>>;

struct Statement;

struct Block {
  std::vector<Variable> parameters;
  std::vector<Statement> statements;
  std::vector<Variable> results;
};

struct Operation {
  enum class Role : std::uint8_t {
    Plain,
    /// It gives its operands, integer scalars, as sizes. Readings that do not depend on each other become one.
    Reading,
    /// All that it returns are the items of its one result, a list.
    Listing,
  };

  /// Returns at least the results that have names. Several threads may call it at once.
  std::function<Values(Graph&, const Operands&)> trace;
  /// Whether it is traced even if nothing reads its results, for the errors that it may raise.
  bool is_checked = false;
  Role role = Role::Plain;
  /// If it does nothing but concatenate its operands: the axis. The host may then do that in its place.
  std::optional<i64> joins_along;
};

/// Makes or reads a list of tensors. An optional is its value or, without one, a list that is *absent*.
struct ListOperation {
  /// With the operands. A position is an integer scalar, and counts from the end if it is negative.
  enum class Kind : std::uint8_t {
    Absent,
    IsPresent,  ///< anything
    Length,     ///< list
    At,         ///< list, position
    AtOrSelf,   ///< list or tensor, position
    Insert,     ///< list, position or none for the end, item
    Erase,      ///< list, position or none for the last
    Concat,     ///< list
    Stack,      ///< list
    Decode,     ///< elements, shapes: a list as `Interface` describes it
    Encode,     ///< list; it gives those two
  };

  Kind kind = Kind::Absent;
  /// Of Concat and Stack.
  i64 axis = 0;
  /// Of Decode and Encode.
  TensorInfo port;

  /// The index that `position` means in a list of `length` items.
  [[nodiscard]] std::ptrdiff_t index_of(std::optional<i64> position, std::size_t length) const;
};

/// Its one operand is a bool scalar. The arms' results agree in number and in element type.
struct Branch {
  /// For true, and for false.
  std::array<Block, 2> arms;
};

/// Runs its body while the number of trips is below the limit and the condition holds.
///
///   operands           limit,     condition,  carried…,  scanned…
///   body's parameters  trip,                  carried…,  a row of each scanned…
///   body's results                condition,  carried…,  a row of each stack…
///   results                                   carried…,  stacks…
///
/// The limit is an int64 scalar and the conditions are bool scalars; each may be absent. What is scanned has as many
/// rows as the limit says.
struct Loop {
  static constexpr std::size_t kFirstCarriedOperand = 2;

  Block body;
  std::size_t carried = 0;
  /// The type of each stack's rows, as far as it is declared. It serves if there is no row, and the body has no answer.
  std::vector<std::optional<TensorInfo>> rows;
  /// Whether even a few trips are better folded than unrolled, since each would take launches of its own.
  bool prefers_fold = false;
};

using Action = std::variant<Operation, Branch, Loop, ListOperation>;

struct Statement {
  /// An operation needs none.
  std::shared_ptr<const Origin> origin;
  std::vector<Variable> operands;
  std::vector<Variable> results;
  Action action;
};

/// A branch's arms, or a loop's body.
std::span<Block> blocks_of(Statement& statement);

/// Such as `Loop "decode"`.
std::string describe(const Statement& statement);

struct Script {
  struct Output {
    std::string name;
    std::optional<int> donor;
  };

  /// What `finish` finds out about a variable.
  struct Facts {
    /// If it depends on no parameter: the operation that gives it. Each section traces that for itself.
    const Statement* constant = nullptr;
    /// In its own block, the position of the last statement that reads it, at any depth. The block's results are read
    /// after all statements. Absent if nothing reads it.
    std::optional<std::size_t> last_read;
    /// If that statement reads it as a single operand, and not within a block of its own.
    const Statement* consumer = nullptr;
    /// Whether a reading of data gives it, and whether it is computed from what one gives.
    bool is_read_size = false;
    bool follows_reading = false;
  };

  Script() = default;
  Script(const Script&) = delete;
  Script& operator=(const Script&) = delete;

  /// Variables must be made in an order in which they can be computed.
  Variable add_variable();
  /// Adds an operation to `block`, and returns its result.
  Variable add_operation(Block& block, std::shared_ptr<const Origin> origin, std::vector<Variable> operands,
                         std::function<Value(Graph&, const Operands&)> trace);
  /// Drops what no output needs, merges readings, and fills in the facts. The blocks must not change afterwards.
  void finish();

  [[nodiscard]] bool is_read(Variable variable) const { return variable != kAbsent && facts[variable].last_read; }

  /// Its parameters are the model's inputs, and its results the outputs.
  Block main;
  std::vector<Output> outputs;
  std::vector<Facts> facts;
};

}  // namespace fusile::flow
