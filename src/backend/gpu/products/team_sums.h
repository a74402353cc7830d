// Sums of which each member of a team has a share, and their way to any thread of the block.
#pragma once

#include <optional>

#include "backend/gpu/shared_array.h"
#include "backend/gpu/team.h"

namespace fusile {

class TeamSums {
 public:
  /// Declares `count` sums for each thread, and sets them to zero.
  TeamSums(const Task& task, const Scope& scope, Part& part, Team team, DType dtype, int count);

  /// What that adds to the part's shared memory.
  static int shared_bytes(const Task& task, Team team, DType dtype, int count);

  /// A variable. `position` must be known when the code is compiled.
  [[nodiscard]] std::string own(std::string_view position) const;

  /// For all threads of the block. It spends their own sums.
  void join(Scope scope, const Expr& thread) const;
  /// After `join`, for any thread. It takes the index Lane.
  std::string total(Scope scope, const Expr& team, const Expr& position) const;

 private:
  Team team_;
  /// The members that shuffles reach.
  Team group_;
  DType dtype_;
  int count_;
  std::string own_;
  /// By team, group and position.
  Shared partials_;
};

}  // namespace fusile
