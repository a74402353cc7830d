// Accumulates a tile of float16 or bfloat16 products in float32, on the tensor cores of sm_80 and later.
#pragma once

#include "tile.cuh"
#include "warp_matrix.cuh"

namespace fusile {

/// Loads four blocks of 8 × 8 elements. Each quarter of the warp names the corner of one. Of each block, a lane gets
/// the two elements at outer = lane / 4 and depth = 2 * (lane % 4), whichever way the tile lies: mma.sync wants both
/// of its operands so.
template <typename Source>
__device__ void load_blocks(u32 (&blocks)[4], Source tile, int outer, int depth) {
  const int line = threadIdx.x % 8;
  constexpr bool kTransposed = Source::kLayout == Along::Rows;
  const auto* first = kTransposed ? tile.at(outer, depth + line) : tile.at(outer + line, depth);
  load_matrices<kTransposed>(blocks, u32(__cvta_generic_to_shared(first)));
}

/// The warps form a grid of 2 × 4. Each covers its part of the tile with fragments of 16 rows and 8 columns.
template <typename LeftOperand, typename RightOperand>
struct MmaSums {
  using Left = LeftOperand;
  using Right = RightOperand;
  using T = typename Left::Element;
  // ldmatrix can transpose, so a tile lies the way its operand is read.
  using LeftTile = Tile<T, Left::kOuter, Left::kDepth, Left::kDirection>;
  using RightTile = Tile<T, Right::kOuter, Right::kDepth, Right::kDirection>;

  static constexpr int kWarpsDown = 2;
  static constexpr int kWarpsAcross = 4;
  static constexpr int kDown = Left::kOuter / kWarpsDown / 16;
  static constexpr int kAcross = Right::kOuter / kWarpsAcross / 8;
  static_assert(kWarpsDown * kWarpsAcross * kWarpThreads == kBlockThreads && Left::kDepth % 32 == 0);

  f32 sums[kDown][kAcross][4];

  static __device__ int first_row(int i) { return (threadIdx.x / kWarpThreads / kWarpsAcross * kDown + i) * 16; }
  static __device__ int first_column(int j) { return (threadIdx.x / kWarpThreads % kWarpsAcross * kAcross + j) * 8; }

  __device__ void add(LeftTile left, RightTile right) {
    const int quarter = threadIdx.x % kWarpThreads / 8;
#pragma unroll
    for (int depth = 0; depth < Left::kDepth; depth += 32) {
      // One load gives the right fragments of two multiplications.
      u32 b[kAcross][4];
#pragma unroll
      for (int j = 0; j < kAcross; ++j) load_blocks(b[j], right, first_column(j), depth + quarter * 8);
#pragma unroll
      for (int half = 0; half < 2; ++half) {
#pragma unroll
        for (int i = 0; i < kDown; ++i) {
          u32 a[4];
          load_blocks(a, left, first_row(i) + quarter % 2 * 8, depth + half * 16 + quarter / 2 * 8);
#pragma unroll
          for (int j = 0; j < kAcross; ++j) multiply_fragments<T>(sums[i][j], a, b[j][2 * half], b[j][2 * half + 1]);
        }
      }
    }
  }

  /// Of a fragment, a lane holds two neighbouring columns in each of two rows that are 8 apart.
  template <typename Result>
  __device__ void write(Result result) const {
    const int lane = threadIdx.x % kWarpThreads;
#pragma unroll
    for (int i = 0; i < kDown; ++i) {
#pragma unroll
      for (int j = 0; j < kAcross; ++j) {
#pragma unroll
        for (int half = 0; half < 2; ++half) {
          const Vector<f32, 2> pair{sums[i][j][2 * half], sums[i][j][2 * half + 1]};
          result.template write<Along::Columns>(first_row(i) + lane / 4 + half * 8, first_column(j) + lane % 4 * 2,
                                                pair);
        }
      }
    }
  }
};

}  // namespace fusile
