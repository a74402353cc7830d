// Where the loops whose bounds are data may stand in a nest.
//
// A sparse row may be of any length, so no estimate could justify computing it twice, or in step with its neighbours.
// A nest therefore walks the segments in order, as its rows.
#pragma once

#include <optional>
#include <vector>

#include "nest/nest.h"
#include "nest/refusal.h"
#include "target/target.h"

namespace fusile {

/// Checks the Segment and Search terms of a nest whose roles are assigned, and leaves as rows of a nest without
/// products only the axes that number its segments.
std::optional<Refusal> place_segments(Nest& nest, const Target& target);

/// Whether a Segment term of the nest reads `tensor` at its entries, and not at positions that they hold.
bool streams_entries(const Nest& nest, int tensor);

/// What sorting a row costs for each key, in instructions.
inline constexpr double kStepsOfSortedKey = 40;

/// How often a loop term evaluates its operand: a Segment on average, a Search by bisection, and others at each point.
double mean_trips(const Nest& nest, const Term& loop, std::span<const i64> sizes);

}  // namespace fusile
