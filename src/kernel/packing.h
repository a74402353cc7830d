// Takes the constant right operand of a product out into a nest of its own, which runs once, at load.
//
// The layout depends on which axes are the product's batch, depth and columns, and that is only known after planning.
// Whatever the operand was (a transposed weight, one half of a fused projection), the product then reads one stream.
#pragma once

#include "fusion/nest.h"

namespace fusile {

struct PackedOperand {
  /// Writes the panels to `tensor`; the last panel is filled up with copies of the last column. It has no stages.
  Nest packer;
  Expr elements;
  /// Where the product finds each element of its operand.
  Expr offset;
};

PackedOperand pack_right_operand(const Nest& nest, const Term& product, int panel_width, int tensor);

}  // namespace fusile
