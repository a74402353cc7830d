// The derivatives of products, maxima and minima: over axes, windows, prefixes, segments and colliding updates.
#pragma once

#include "autodiff/activity.h"

namespace fusile::autodiff {

/// `tangents` has one for each operand of `y` that holds floats, and the others as they are.
Value combining_tangent(Value y, const Values& tangents);

/// Whether `x` takes part in the derivative of the maximum or minimum `extreme` of its group.
Value is_extreme(Value x, Value extreme);

/// For each element of the operand of the segment node `segments`, that of `per_segment` for its segment, or 0.
Value spread_over_segments(Value segments, Value per_segment);

/// What a Gather reads of `data` with the indices of `indexed`, which is a Gather, a Scatter or a ScatterReduce.
Value read_indexed(Value indexed, Value data);

}  // namespace fusile::autodiff
