// The convolutions to which Winograd's algorithm applies.
#pragma once

#include "graph/graph.h"

namespace fusile {

inline constexpr int kWinogradWindow = 3;
/// With fewer, the transforms take longer than the products, and their rounding is not averaged out.
inline constexpr i64 kFewestWinogradChannels = 32;

/// Whether a convolution is a plain one of float32, with a 3×3 window.
bool suits_winograd(const Node& convolution, const Shape& filter);

}  // namespace fusile
