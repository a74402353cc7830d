// What the members of a team do together: by shuffles within a subgroup, and through shared memory beyond it. All
// threads of the block must get to each of these.
#pragma once

#include <functional>
#include <span>
#include <string>

#include "backend/gpu/shared_array.h"
#include "backend/gpu/team.h"

namespace fusile {

/// Declares the index Row for the team that wants this row, in blocks of `teams`. A team past the last row repeats that
/// one, so that it reaches every barrier and shuffle, and must store nothing.
Expr declare_row(Scope& scope, const Expr& wanted, const Expr& rows, int teams);

class Collectives {
 public:
  struct Variable {
    std::string name;
    ValueType type;
  };
  using Scalars = std::span<const std::string>;
  /// Writes the statements that add `other` into the variables `own`. For vectors, it is given one lane of each.
  using Merge = std::function<void(Scalars own, Scalars other)>;

  Collectives(const Task& task, Part& part, Scratch::Use use);

  /// Leaves the team's result in each member's `state`: variables of one width that go together. All get the same bits
  /// if `merge` is commutative.
  void reduce(const Scope& scope, Team team, std::span<const Variable> state, const Merge& merge);
  /// Of one variable, by a primitive.
  void reduce(const Scope& scope, Team team, const Variable& variable, Op combiner);

  /// The shared memory that reducing such a state takes.
  static int bytes_to_reduce(const Task& task, int threads, Team team, std::span<const ValueType> state);

  /// The name of the value that the thread holds whose number differs in the bit `distance`.
  std::string exchange(const Scope& scope, const Variable& variable, int distance);

  /// For a team of `size` neighbouring threads, and scalars. Combines `carry` and the values of the members up to this
  /// one into `variable`, and those of all members into `carry`.
  void scan(const Scope& scope, int size, const Variable& variable, const std::string& carry, Op combiner);

  static int bytes_to_scan(const Task& task, int threads, int size, DType dtype);

 private:
  void reduce_in_memory(const Scope& scope, Team group, int count, std::span<const Variable> state, const Merge& merge);

  Task task_;
  Part* part_;
  Scratch scratch_;
};

}  // namespace fusile
