// Chooses how a GEMM is cut into tiles for device/tile.cuh.
#pragma once

#include <array>
#include <vector>

#include "backend/cuda/products/operand.h"

namespace fusile::cuda {

/// One of the products that share a tile. They are multiplied one after the other.
struct TiledProduct {
  TermId term = kNoTerm;
  std::vector<int> depth;
  /// The left and the right.
  std::array<Operand, 2> operands;
  bool uses_tensor_cores = false;

  [[nodiscard]] int element_bytes() const { return static_cast<int>(bytes_of(operands[0].dtype)); }
};

/// `sides` are the rows and the columns, and `depth` the summed axes, the outermost first.
TiledProduct plan_tiled_product(const Task& task, TermId id, const std::array<Side, 2>& sides, std::vector<int> depth);
/// Declares the types `Left<term>` and `Right<term>`, and `sums<term>` for the warps in `Warps`.
void declare_sums(const Scope& scope, const TiledProduct& product, const std::array<Side, 2>& sides, const Side& depth);
/// Declares the functions `read_left<term>` and `read_right<term>`.
void declare_reads(const Scope& scope, const TiledProduct& product, const std::array<Side, 2>& sides,
                   const Side& depth);

struct ContractPlan {
  /// What one warp has of the tile, and how many warps cover that.
  int warp_rows = 0;
  int warp_columns = 0;
  int down = 1;
  int across = 1;
  /// The blocks of a cluster that share a tile's depth.
  int split_k = 1;
  /// The depth in one slot of the ring.
  int step_bytes = 0;

  int slots = 0;
  int resident_blocks = 0;
  /// Of all layers of one product.
  int result_bytes = 0;
  int shared_bytes = 0;
  double cycles = 0;

  [[nodiscard]] int rows() const { return warp_rows * down; }
  [[nodiscard]] int columns() const { return warp_columns * across; }
  /// The warps of a block that share the depth.
  [[nodiscard]] int layers() const { return kBlockThreads / kWarpThreads / (down * across); }
};

/// The plans that fit, the fastest by estimate first. There is at least one. A result's lines run `along_rows` or not.
std::vector<ContractPlan> rank_contract_plans(const Task& task, IndexSet columns,
                                              std::span<const TiledProduct> products, bool along_rows);

}  // namespace fusile::cuda
