// Recognises back-to-back GEMMs, as in a fully fused MLP: so narrow that a GPU keeps all their right operands on chip,
// and a row's sums in registers.
#pragma once

#include "nest/nest.h"
#include "target/target.h"

namespace fusile {

/// The rows of which a worker holds two tiles of each left operand that comes from memory.
inline constexpr int kChainRows = 64;
/// A tile's lines are padded to this.
inline constexpr i64 kChainLineBytes = 128;

/// The columns of the products that `roots` read directly, if there are such products and all have the same.
std::optional<IndexSet> common_columns(const Nest& nest, std::span<const TermId> roots);

/// The nest's batch and rows must be set. It has no reduction; the work between two products is elementwise, as is
/// that before each store.
bool is_narrow_chain(const Nest& nest, const Target& target);

}  // namespace fusile
