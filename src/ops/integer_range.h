// What is known of the elements of an integer tensor, from how it is made.
#pragma once

#include "ops/value.h"

namespace fusile::ops {

/// Bounds on the elements of integers or bools: at worst, those of their type.
Interval range_of(Value x);

inline bool lies_within(Value x, i64 least, i64 most) {
  const Interval range = range_of(x);
  return range.min >= least && range.max <= most;
}

}  // namespace fusile::ops
