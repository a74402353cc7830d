// The derivatives of reductions over sliding windows, none of which stores the windows' elements side by side.
//
// The extreme of a box is that of the extremes of its lines. So windows that overlap are taken one axis at a time, and
// the work for an element grows with the sum of the window's sides, not with their product.
#pragma once

#include <optional>

#include "autodiff/derivatives.h"

namespace fusile::autodiff {

/// Of `y`, the maxima or minima of windows, where its operand has the tangent `t`. Equal extremes share it.
Value window_extreme_tangent(Value y, Value t);

/// What the cotangent of `y` gives its operand, if `y` reduces windows and transposing its tangent would take longer.
/// Each element then gathers from the windows that cover it.
std::optional<Value> pull_back_windows(Value y, Value cotangent);

}  // namespace fusile::autodiff
