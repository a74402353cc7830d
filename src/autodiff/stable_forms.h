// Composites whose derivative is better taken whole: primitive by primitive it would overflow, cancel, or go through
// a maximum that has no effect. They are found by their structure, so it does not matter how a model spelled them.
#pragma once

#include <optional>

#include "autodiff/tangents.h"

namespace fusile::autodiff {

/// `exp(logits - row_max) / row_sum`, where both statistics keep their axes.
struct Softmax {
  Value logits;
  Value row_max;
  Value row_sum;
  ops::Axes axes;

  /// For each row, whether all its logits are -inf, as for a query that sees no key. Its weights and its sum are then
  /// NaN. Derivatives take them for zeros, since no guard on the result could keep a NaN out of other rows'.
  [[nodiscard]] Value is_fully_masked() const;
};

// Neither looks behind an input of the derivative.

std::optional<Softmax> find_softmax(Value y, const Activity& activity);

/// Of softmax and its row sum, log-softmax, log-sum-exp, softplus, and a quotient by `1 + exp(u)`.
std::optional<Linearization> find_stable_form(Value y, const Activity& activity);

}  // namespace fusile::autodiff
