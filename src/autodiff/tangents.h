// The derivative of each primitive, as a function that is linear in the tangents of its operands. The reverse mode
// transposes that same function.
#pragma once

#include <functional>
#include <optional>
#include <vector>

#include "autodiff/activity.h"

namespace fusile::autodiff {

/// Absent where a value does not vary. At least one is present.
using Tangents = std::vector<std::optional<Value>>;

/// How a value's tangent follows from those of its sources.
struct Linearization {
  Values sources;
  std::function<Value(const Tangents&)> tangent;
};

/// By the rule of the primitive that gives `y`. The sources are its operands.
Linearization linearize(Value y);

/// The sum of `term(i, tangents[i])` for the tangents that are present.
Value sum_of_terms(const Tangents& tangents, const std::function<Value(std::size_t, Value)>& term);

}  // namespace fusile::autodiff
