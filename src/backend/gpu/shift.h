#pragma once

#include "backend/gpu/scope.h"
#include "nest/folds.h"

namespace fusile {

/// Declares `RunningMax::shift` for the max so far, and returns its name.
inline std::string declare_shift(const Scope& scope, DType dtype, const std::string& max) {
  const auto bound = [&](double sign) { return scope.dialect().literal(dtype, sign * largest_shift(dtype)); };
  const std::string above = scope.apply(Op::Max, dtype, {max, bound(-1)});
  return scope.declare(dtype, "shift", scope.apply(Op::Min, dtype, {above, bound(1)}));
}

}  // namespace fusile
