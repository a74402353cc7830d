// FlashAttention's backward pass, which never needs the scores in memory.
//
// With P = softmax(f(Q Kᵀ)) and O = (P ⊙ M) V, a row of P follows again from its max and its sum. The softmax's own
// gradient needs Σ P ⊙ dP over the row, which is Σ O ⊙ dO. All the rest is then elementwise on tiles of scores, and
// they are computed twice more: along the queries for dQ, and along the keys for dK and dV.
#pragma once

#include <optional>
#include <utility>
#include <vector>

#include "autodiff/activity.h"

namespace fusile::autodiff {

/// If `pv` is such a product P·V: those of Q, K and V that are active, each with its cotangent. If it is any other
/// product with the weights of a softmax, the same for its own operands.
std::optional<std::vector<std::pair<Value, Value>>> pull_back_attention(Value pv, Value cotangent,
                                                                        const Activity& activity);

}  // namespace fusile::autodiff
