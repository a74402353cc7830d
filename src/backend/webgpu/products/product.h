// The main loop of a GEMM. Each step fetches its operands into registers while the one before is multiplied, and then
// moves them to the workgroup's memory.
//
// An operand stays in the vectors in which it was fetched: along the depth, or along its side of the tile. A thread
// takes four steps of the depth at once, and so reads whole vectors in either case. Nothing is transposed.
#pragma once

#include "backend/webgpu/products/tile.h"

namespace fusile::webgpu {

struct Product {
  TermId term = kNoTerm;
  /// The operand that the tile's lines belong to.
  int side_of_lines = 0;
  /// Where the summed points begin, and how many there are at most.
  Along depth;
  Expr length;
  /// If not 0, `keep_as_operand` has left the lines' operand in memory, from a tile of this width.
  int kept_width = 0;
};

/// Over all of its depth.
Product whole_product(const Task& task, TermId term, int side_of_lines = 0);

/// Adds to `sums`. The operands may take `room` vectors of the workgroup's memory. It ends with a barrier.
void write_product(const Task& task, Part& part, const Scope& scope, const Tile& tile, const Product& product,
                   const Sums& sums, i64 room);

/// Makes values the lines' operand of the next product.
void keep_as_operand(Part& part, Scope scope, const Tile& tile, const Sums& values, DType dtype);

}  // namespace fusile::webgpu
