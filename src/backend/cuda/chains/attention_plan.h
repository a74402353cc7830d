// Chooses how the rows and keys of attention are dealt out to warps and blocks, for device/attention.cuh.
#pragma once

#include <array>
#include <vector>

#include "backend/cuda/chains/row_product.h"

namespace fusile::cuda {

struct AttentionShape {
  Operand queries;
  Operand keys;
  Operand values;
  /// Of the queries and of the values, padded for the matrix instructions.
  int depth = 0;
  int columns = 0;
  double key_count = 0;
  /// From a score to its logit.
  int instructions = 0;
};

struct AttentionPlan {
  int row_warps = 0;
  int key_warps = 0;
  /// Of a tile, for each warp.
  int warp_keys = 0;
  /// The blocks of a cluster that share the keys, as in flash decoding.
  int split_kv = 1;
  /// Of a tile's rows, those that can exist.
  int live_rows = 0;
  int stages = 0;
  int shared_bytes = 0;
  int resident_blocks = 0;
  int spare_registers = 0;
  double cycles = 0;

  [[nodiscard]] int rows() const { return row_warps * kWarpRows; }
  [[nodiscard]] int keys() const { return key_warps * warp_keys; }
  [[nodiscard]] int threads() const { return row_warps * key_warps * kWarpThreads; }
};

std::array<RowProduct, 2> products_of(const AttentionShape& shape, const AttentionPlan& plan);

/// The plans that fit, the fastest by estimate first.
std::vector<AttentionPlan> rank_plans(const Task& task, const AttentionShape& shape);

}  // namespace fusile::cuda
