// Chooses how a GEMM is cut into tiles for device/tile.cuh.
#pragma once

#include <array>
#include <vector>

#include "backend/cuda/products/operand.h"
#include "backend/gpu/products/gemm.h"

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

struct RingPlan {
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

/// The plans that fit, the most promising first. There is at least one.
std::vector<RingPlan> rank_ring_plans(const Task& task, const Gemm& gemm, std::span<const TiledProduct> products);

/// Small tiles with short rings, the best first, whichever way the operands lie.
std::vector<RingPlan> ring_plans_beside_rows(const Task& task, std::span<const TermId> products);

}  // namespace fusile::cuda
