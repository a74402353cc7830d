// Accumulates a tile of float16, bfloat16 or TF32 products in float32, of 8-bit ones in int32, or of float64 ones, on
// the tensor cores of sm_80 and later.
#pragma once

#include "tile.cuh"
#include "warp_matrix.cuh"

namespace fusile {

/// The depth of one instruction. As in ring_plan.cpp.
constexpr int kSliceBytes = 32;

/// Loads one slice of 16 rows or columns, as four blocks of 8 by 16 bytes. Of each block, a lane gets word lane % 4 at
/// outer = lane / 4, whichever way the tile lies. mma.sync wants the blocks of its left operand `OuterFirst`.
template <bool OuterFirst, typename Source>
__device__ void load_blocks(u32 (&blocks)[4], Source tile, int outer, int depth) {
  using T = typename Source::Element;
  constexpr bool kTransposed = Source::kLayout == Along::Rows;
  const auto outer_of = [&](int block) { return outer + (OuterFirst ? block % 2 : block / 2) * 8; };
  const auto depth_of = [&](int block) { return depth + (OuterFirst ? block / 2 : block % 2) * int(16 / sizeof(T)); };
  const u32 lane = threadIdx.x % kWarpThreads;
  if constexpr (kSame<T, f64>) {
    // A slice is four deep, and a lane has one element of each eight rows or columns.
    const f64 pair[]{*tile.at(outer + lane / 4, depth + lane % 4), *tile.at(outer + 8 + lane / 4, depth + lane % 4)};
    memcpy(blocks, pair, sizeof(pair));
  } else if constexpr (kTransposed && kSame<T, f32>) {
    // ldmatrix transposes only 16-bit elements.
#pragma unroll
    for (int n = 0; n < 4; ++n) blocks[n] = bitcast<u32>(*tile.at(outer_of(n) + lane / 4, depth_of(n) + lane % 4));
  } else if constexpr (kTransposed && sizeof(T) == 1) {
#pragma unroll
    for (int n = 0; n < 4; ++n) {
      Vector<T, 4> word;
#pragma unroll
      for (int k = 0; k < 4; ++k) word[k] = *tile.at(outer_of(n) + lane / 4, depth_of(n) + lane % 4 * 4 + k);
      blocks[n] = bitcast<u32>(word);
    }
  } else {
    load_matrices<kTransposed>(blocks, tile.address(outer_of(lane / 8) + (kTransposed ? 0 : lane % 8),
                                                    depth_of(lane / 8) + (kTransposed ? lane % 8 : 0)));
  }
}

template <typename T, bool IsByte = sizeof(T) == 1>
struct SumOf {
  using Type = f32;
};
template <typename T>
struct SumOf<T, true> {
  using Type = i32;
};
template <>
struct SumOf<f64> {
  using Type = f64;
};

/// A warp covers its part of the tile with fragments of 16 rows and 8 columns.
template <typename Warps, typename LeftTile, typename RightTile>
class MmaSums {
 public:
  __device__ void begin(LeftTile left, RightTile right) { take_turn(left, right, 0); }

  __device__ void end(LeftTile left, RightTile right) {
#pragma unroll
    for (int turn = 1; turn < LeftTile::kColumns / kSlice / Warps::kLayers; ++turn) take_turn(left, right, turn);
  }

  __device__ void finish() {
    multiply(held_);
    held_ = {};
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
          const Vector<Sum, 2> pair{sums_[i][j][2 * half], sums_[i][j][2 * half + 1]};
          result.layer(Warps::layer()).write(row + i * 16 + half * 8, column + j * 8, pair);
        }
      }
    }
  }

 private:
  using T = typename LeftTile::Element;
  using Sum = typename SumOf<T>::Type;
  static constexpr int kDown = Warps::kRows / 16;
  static constexpr int kAcross = Warps::kColumns / 8;
  static constexpr int kSlice = kSliceBytes / sizeof(T);

  struct Slice {
    u32 left[kDown][4];
    u32 right[kAcross / 2][4];
  };

  /// A slice is multiplied while the next one is loaded, and so the last of a step while the warps meet.
  __device__ void take_turn(LeftTile left, RightTile right, int turn) {
    const int depth = (turn * Warps::kLayers + Warps::layer()) * kSlice;
    Slice next;
#pragma unroll
    for (int i = 0; i < kDown; ++i) load_blocks<true>(next.left[i], left, Warps::first_row() + i * 16, depth);
#pragma unroll
    for (int j = 0; j < kAcross / 2; ++j)
      load_blocks<false>(next.right[j], right, Warps::first_column() + j * 16, depth);
    multiply(held_);
    held_ = next;
  }

  __device__ void multiply(Slice slice) {
    if constexpr (kSame<T, f32>) {
#pragma unroll
      for (int n = 0; n < 4 * kDown; ++n) round_to_tf32(slice.left[n / 4][n % 4]);
#pragma unroll
      for (int n = 0; n < 2 * kAcross; ++n) round_to_tf32(slice.right[n / 4][n % 4]);
    }
#pragma unroll
    for (int i = 0; i < kDown; ++i) {
#pragma unroll
      for (int j = 0; j < kAcross; ++j) {
        const u32* const right = slice.right[j / 2] + j % 2 * 2;
        if constexpr (kSame<Sum, i32>) {
          multiply_bytes<T, typename RightTile::Element>(sums_[i][j], slice.left[i], right[0], right[1]);
        } else if constexpr (kSame<Sum, f64>) {
          multiply_doubles(sums_[i][j], slice.left[i], right[0], right[1]);
        } else {
          multiply_fragments<T>(sums_[i][j], slice.left[i], right[0], right[1]);
        }
      }
    }
  }

  Sum sums_[kDown][kAcross][4] = {};
  Slice held_ = {};
};

}  // namespace fusile
