#include "ops/losses.h"

#include <limits>

#include "ops/ops.h"

namespace fusile::ops {

Value cross_entropy(Value logits, Value labels) {
  const Value scores = log_softmax(widen(logits), {-1});
  const bool are_classes = is_integer(labels.dtype());
  Shape expected = scores.shape();
  if (are_classes) expected.pop_back();
  if (!logits.sizes().is_equal(labels.shape(), expected)) {
    fail("for the logits {}, {} labels must have the shape {}, got {}", logits.sizes().describe(logits.shape()),
         name_of(labels.dtype()), logits.sizes().describe(expected), logits.sizes().describe(labels.shape()));
  }
  if (are_classes) {
    const Value classes = from_start(labels, scores.size(-1));
    return -squeeze(take_along_axis(scores, expand_dims(classes, {-1}), -1), {-1});
  }
  // A class that is ruled out has no share, though its score is infinite.
  const Value shares = cast(labels, scores.dtype());
  const Value is_ruled_out = equal(shares, 0) & equal(scores, -std::numeric_limits<double>::infinity());
  return -squeeze(sum(shares * where(is_ruled_out, 0, scores), {-1}), {-1});
}

Value binary_cross_entropy(Value logits, Value labels) {
  const Value wide = widen(logits);
  return softplus(wide) - (wide * widen(labels));
}

Value huber_loss(Value predictions, Value targets, Value delta) {
  const Value error = widen(predictions) - widen(targets);
  return where(less(abs(error), delta), square(error) * 0.5, (abs(error) - (delta * 0.5)) * delta);
}

}  // namespace fusile::ops
