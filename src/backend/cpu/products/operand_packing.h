// Copies the operands of a product that are given at run time into the order in which register tiles read them.
#pragma once

#include "backend/cpu/products/product_block.h"

namespace fusile::cpu {

/// Fills the block's panels of product `number` for these steps of the depth, if they are not packed at load.
void pack_right(const ProductBlock& block, std::size_t number, Range steps);
/// Some of its panels, into a tile that is already aimed.
void pack_part_of_right(const ProductBlock& block, std::size_t number, Range steps, Range panels);

/// Fills the product's dense rows.
void pack_left(const ProductBlock& block, std::size_t number, const Piece& piece);

}  // namespace fusile::cpu
