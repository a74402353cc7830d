// Accumulates a tile of float16, bfloat16 or TF32 products in float32, on the tensor cores of sm_80 and later.
#pragma once

#include "tile.cuh"
#include "warp_matrix.cuh"

namespace fusile {

/// The depth of one instruction. As in contract_plan.cpp.
constexpr int kSliceBytes = 32;

/// The tensor cores would cut off the low bits, which shrinks every sum.
__device__ inline u32 round_to_tf32(u32 bits) {
  u32 rounded;
#if __CUDA_ARCH__ >= 900
  asm("cvt.rn.tf32.f32 %0, %1;" : "=r"(rounded) : "f"(bitcast<f32>(bits)));
#else
  asm("cvt.rna.tf32.f32 %0, %1;" : "=r"(rounded) : "f"(bitcast<f32>(bits)));
#endif
  return rounded;
}

/// Loads one slice of 16 rows or columns, as four blocks of 8 by 16 bytes. Of each block, a lane gets word lane % 4 at
/// outer = lane / 4, whichever way the tile lies. mma.sync wants the blocks of its left operand `OuterFirst`.
template <bool OuterFirst, typename Source>
__device__ void load_blocks(u32 (&blocks)[4], Source tile, int outer, int depth) {
  using T = typename Source::Element;
  constexpr bool kTransposed = Source::kLayout == Along::Rows;
  const auto outer_of = [&](int block) { return outer + (OuterFirst ? block % 2 : block / 2) * 8; };
  const auto depth_of = [&](int block) { return depth + (OuterFirst ? block / 2 : block % 2) * int(16 / sizeof(T)); };
  const u32 lane = threadIdx.x % kWarpThreads;
  if constexpr (kTransposed && kSame<T, f32>) {
    // ldmatrix transposes only 16-bit elements.
#pragma unroll
    for (int n = 0; n < 4; ++n) blocks[n] = bitcast<u32>(*tile.at(outer_of(n) + lane / 4, depth_of(n) + lane % 4));
  } else {
    load_matrices<kTransposed>(blocks, tile.address(outer_of(lane / 8) + (kTransposed ? 0 : lane % 8),
                                                    depth_of(lane / 8) + (kTransposed ? lane % 8 : 0)));
  }
  if constexpr (kSame<T, f32>) {
#pragma unroll
    for (int n = 0; n < 4; ++n) blocks[n] = round_to_tf32(blocks[n]);
  }
}

/// A warp covers its part of the tile with fragments of 16 rows and 8 columns.
template <typename Warps, typename LeftTile, typename RightTile>
class MmaSums {
 public:
  __device__ void add(LeftTile left, RightTile right) {
    constexpr int kSlice = kSliceBytes / sizeof(T);
#pragma unroll
    for (int turn = 0; turn < LeftTile::kColumns; turn += Warps::kLayers * kSlice) {
      const int depth = turn + Warps::layer() * kSlice;
      u32 a[kDown][4];
      u32 b[kAcross / 2][4];
#pragma unroll
      for (int i = 0; i < kDown; ++i) load_blocks<true>(a[i], left, Warps::first_row() + i * 16, depth);
#pragma unroll
      for (int j = 0; j < kAcross / 2; ++j) load_blocks<false>(b[j], right, Warps::first_column() + j * 16, depth);
#pragma unroll
      for (int i = 0; i < kDown; ++i) {
#pragma unroll
        for (int j = 0; j < kAcross; ++j) {
          multiply_fragments<T>(sums_[i][j], a[i], b[j / 2][j % 2 * 2], b[j / 2][j % 2 * 2 + 1]);
        }
      }
    }
  }

  /// Of a fragment, a lane holds two neighbouring columns in each of two rows that are 8 apart.
  template <typename Result>
  __device__ void write(Result result) const {
    const int row = Warps::first_row() + threadIdx.x % kWarpThreads / 4;
    const int column = Warps::first_column() + threadIdx.x % 4 * 2;
#pragma unroll
    for (int i = 0; i < kDown; ++i) {
#pragma unroll
      for (int j = 0; j < kAcross; ++j) {
#pragma unroll
        for (int half = 0; half < 2; ++half) {
          const Vector<f32, 2> pair{sums_[i][j][2 * half], sums_[i][j][2 * half + 1]};
          result.layer(Warps::layer()).write(row + i * 16 + half * 8, column + j * 8, pair);
        }
      }
    }
  }

 private:
  using T = typename LeftTile::Element;
  static constexpr int kDown = Warps::kRows / 16;
  static constexpr int kAcross = Warps::kColumns / 8;

  f32 sums_[kDown][kAcross][4] = {};
};

}  // namespace fusile
