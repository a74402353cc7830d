// Sums the columns of a warp's 16 rows while the epilogue goes through its pieces, for a bias's or a norm's gradient.
#pragma once

#include "block.cuh"

namespace fusile {

/// Pieces come in pairs, of the same `Width` columns and rows that are 8 apart. Eight lanes have those columns.
template <int Width>
class ColumnSums {
 public:
  /// The whole warp calls it. After each pair, `sums` holds the columns of the piece.
  __device__ void add(Vector<f32, Width> piece, f32* sums) {
    is_first_ = !is_first_;
    if (is_first_) {
      first_ = piece;
      return;
    }
#pragma unroll
    for (int lane = 0; lane < Width; ++lane) piece[lane] += first_[lane];
    // In each round two lanes add up half of their columns each, for as long as they have several.
    int column = 0;
#pragma unroll
    for (int round = 0; round < 3; ++round) {
      const int distance = 16 >> round;
      const int half = Width >> (round + 1);
      const bool is_upper = (threadIdx.x & distance) != 0;
      if (half == 0) piece[0] += __shfl_xor_sync(~0u, piece[0], distance);
#pragma unroll
      for (int lane = 0; lane < half; ++lane) {
        const f32 kept = is_upper ? piece[lane + half] : piece[lane];
        piece[lane] = kept + __shfl_xor_sync(~0u, is_upper ? piece[lane] : piece[lane + half], distance);
      }
      column += is_upper ? half : 0;
    }
    if (threadIdx.x % kWarpThreads / 4 % (8 / Width) == 0) sums[column] = piece[0];
  }

 private:
  Vector<f32, Width> first_;
  bool is_first_ = false;
};

}  // namespace fusile
