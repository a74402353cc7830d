// Stores what a chain holds in registers, in pieces as wide as the memory takes them.
#pragma once

#include <array>

#include "backend/cuda/chains/plan.h"
#include "backend/gpu/chains/intrinsics.h"

namespace fusile::cuda {

/// Gives the values of the row that the run or piece with the number `counter` lies in.
void give_rows(Scope& scope, const KnownTerms& known, std::string_view counter);

/// For a pass that is not streamed. `sides` are the rows and its axes.
void store_fragments(const Scope& scope, const Chain& chain, const ChainPlan& plan, const ChainPass& pass,
                     const KnownTerms& known, const std::array<Side, 2>& sides);

}  // namespace fusile::cuda
