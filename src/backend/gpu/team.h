// The threads of a block or a workgroup that work on one row.
#pragma once

#include "symbolic/expr.h"

namespace fusile {

/// Both numbers are powers of two. Neighbouring threads are in `stride` different teams.
struct Team {
  int size = 1;
  int stride = 1;

  [[nodiscard]] int span() const { return size * stride; }
  /// Which member of its team a thread is, and which team that is.
  [[nodiscard]] Expr member(const Expr& thread) const { return mod(floor_div(thread, stride), size); }
  [[nodiscard]] Expr number(const Expr& thread) const {
    return (floor_div(thread, span()) * stride) + mod(thread, stride);
  }
};

}  // namespace fusile
