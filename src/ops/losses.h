// Losses, with a value for each example, in float32 at least.
#pragma once

#include "ops/value.h"

namespace fusile::ops {

/// The classes lie along the last axis. `labels` holds each row's class, or a probability for each class.
Value cross_entropy(Value logits, Value labels);
Value binary_cross_entropy(Value logits, Value labels);
/// `delta` is a scalar of the result's type.
Value huber_loss(Value predictions, Value targets, Value delta);

}  // namespace fusile::ops
