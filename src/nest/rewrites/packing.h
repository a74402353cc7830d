// Takes the constant right operand of a product out into a nest of its own, which runs once, at load.
//
// The layout depends on which axes are the product's batch, depth and columns, and that is only known after planning.
// Whatever the operand was (a transposed weight, one half of a fused projection), the product then reads one stream.
#pragma once

#include <optional>

#include "nest/nest.h"
#include "target/target.h"

namespace fusile {

struct PackedOperand {
  /// Writes `tensor`; a last panel is filled up with copies of the last column. It has no stages.
  Nest packer;
  Expr elements;
  /// How the product reads each element of its operand.
  Term load;
};

/// Nothing if the operand already lies as the target wants it.
std::optional<PackedOperand> pack_right_operand(const Nest& nest, const Term& product, const Target& target,
                                                int tensor);

}  // namespace fusile
