// What a nest with Fourier transforms may hold, and what the transforms cost.
#pragma once

#include <optional>

#include "nest/loop_work.h"
#include "nest/refusal.h"
#include "target/transform_limits.h"

namespace fusile {

/// The points of a Transform term.
i64 length_of(const Nest& nest, const Term& transform);

/// The transformed axes, from the one with the largest step in the row.
std::vector<int> axes_in_row_order(const Term& transform);

/// As `assign_roles`. The rows are all that any transform depends on, so one that depends on less is repeated.
std::optional<Refusal> assign_transform_roles(Nest& nest, const Target& target);

/// The work of a Transform stage, apart from that on its operands.
LoopWork butterfly_work(const Nest& nest, const Stage& stage, const Setting& setting);

}  // namespace fusile
