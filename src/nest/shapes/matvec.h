// GEMV: products with so few rows that reading their right operand takes all the time, as in a decode step.
#pragma once

#include "nest/nest.h"
#include "target/target.h"

namespace fusile {

/// Whether the target takes the nest's products a column at a time, and not in tiles. The nest's rows must be set.
bool is_matvec(const Nest& nest, const Target& target);

/// Whether the nest is a matvec whose reductions each give one value for a row, from no product, as those of a norm do.
/// Each worker can then work them out for itself, ahead of its columns.
bool is_matvec_after_statistics(const Nest& nest, const Target& target);

}  // namespace fusile
