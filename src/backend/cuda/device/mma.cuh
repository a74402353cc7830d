// Accumulates a tile of float16 or bfloat16 products in float32, on the tensor cores of sm_80 and later.
#pragma once

#include "tile.cuh"

namespace fusile {

/// Loads four blocks of 8 × 8 elements. Each quarter of the warp names the corner of one. Of each block, a lane gets
/// the two elements at outer = lane / 4 and depth = 2 * (lane % 4), whichever way the tile lies: mma.sync wants both
/// of its operands so.
template <typename Source>
__device__ void load_blocks(u32 (&blocks)[4], Source tile, int outer, int depth) {
  const int line = threadIdx.x % 8;
  if constexpr (Source::kLayout == Along::Columns) {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(blocks[0]), "=r"(blocks[1]), "=r"(blocks[2]), "=r"(blocks[3])
                 : "r"(u32(__cvta_generic_to_shared(tile.at(outer + line, depth))))
                 : "memory");
  } else {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(blocks[0]), "=r"(blocks[1]), "=r"(blocks[2]), "=r"(blocks[3])
                 : "r"(u32(__cvta_generic_to_shared(tile.at(outer, depth + line))))
                 : "memory");
  }
}

/// sums[16 × 8] += a[16 × 16] · b[16 × 8], spread over the warp.
template <typename T>
__device__ void multiply_fragments(f32 (&sums)[4], const u32 (&a)[4], u32 b_low, u32 b_high) {
#define FUSILE_MMA(type)                                                         \
  asm volatile("mma.sync.aligned.m16n8k16.row.col.f32." type "." type            \
               ".f32 "                                                           \
               "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};" \
               : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])      \
               : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b_low), "r"(b_high))
  if constexpr (kSame<T, f16>) {
    FUSILE_MMA("f16");
  } else {
    FUSILE_MMA("bf16");
  }
#undef FUSILE_MMA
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
