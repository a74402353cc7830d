// FlashAttention's backward pass, which never needs the scores in memory.
//
// With O = W V, where W is any function of scores such as Q Kᵀ and of sums over the keys, a tile of W follows again
// from the values of those sums. Their own gradients are sums over the keys too. That of a divisor such as a softmax's
// needs only Σ W ⊙ dW, which is Σ O ⊙ dO; any other takes a pass over the scores. All the rest is elementwise on tiles
// of scores, and they are computed twice more: along the queries for dQ, and along the keys for dK and dV.
#pragma once

#include <functional>
#include <optional>
#include <utility>

#include "autodiff/activity.h"

namespace fusile::autodiff {

/// Takes over the cotangent that a value has gathered so far, if it has one.
using CotangentTaker = std::function<std::optional<Value>(Value)>;

/// If `pv` is such a product: what it varies with, such as Q, K, V and sinks, each with a cotangent. If it is any other
/// product with the weights of a softmax, the same for its own operands.
std::optional<std::vector<std::pair<Value, Value>>> pull_back_attention(Value pv, Value cotangent,
                                                                        const Activity& activity,
                                                                        const CotangentTaker& take_cotangent);

}  // namespace fusile::autodiff
