// Reductions that a GEMM takes in its epilogue: those over a few of its rows or columns, which one tile holds.
#pragma once

#include <optional>

#include "nest/nest.h"
#include "target/target.h"

namespace fusile {

/// All the reductions of a nest. Once a tile has put `operand` on chip, each is one thread's loop.
struct TileReductions {
  /// The reduced axes. They are some of the rows, or some of the columns.
  IndexSet axes = 0;
  /// The one term through which the products reach the reductions.
  TermId operand = kNoTerm;
  /// Positions in `Nest::stores`: those that need a reduction. They have the products' other axes.
  std::vector<int> stores;
  /// The reductions, if all are sums of float32 along the rows, and none needs another. A warp can then add up its own
  /// rows first.
  std::vector<TermId> column_sums;
};

/// The nest's batch and rows must be set, and be those of all its products.
std::optional<TileReductions> find_tile_reductions(const Nest& nest, const Target& target);

}  // namespace fusile
