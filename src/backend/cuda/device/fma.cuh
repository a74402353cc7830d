// Accumulates a tile with plain multiply-adds, at the full precision of float32 or float64.
#pragma once

#include "tile.cuh"

namespace fusile {

/// The threads form a square. Each takes runs of up to four neighbouring rows and columns, which it reads as vectors.
template <typename LeftOperand, typename RightOperand>
struct FmaSums {
  using Left = LeftOperand;
  using Right = RightOperand;
  using T = typename Left::Element;
  using LeftTile = Tile<T, Left::kOuter, Left::kDepth, Along::Rows>;
  using RightTile = Tile<T, Right::kOuter, Right::kDepth, Along::Rows>;

  static constexpr int kSide = 16;
  static constexpr int kRows = Left::kOuter / kSide;
  static constexpr int kColumns = Right::kOuter / kSide;
  static_assert(kSide * kSide == kBlockThreads);

  T sums[kRows][kColumns];

  template <int Count>
  static constexpr int kRun = Count < 4 ? Count : 4;

  /// Where in the tile the `n`th of a thread's `Count` rows or columns lies.
  template <int Count>
  static __device__ int place(int thread, int n) {
    return (n / kRun<Count> * kSide + thread) * kRun<Count> + n % kRun<Count>;
  }

  template <int Count, typename Source>
  static __device__ void read(T (&values)[Count], Source tile, int thread, int depth) {
#pragma unroll
    for (int n = 0; n < Count; n += kRun<Count>) {
      const auto run = load<kRun<Count>>(tile.at(place<Count>(thread, n), depth));
#pragma unroll
      for (int lane = 0; lane < kRun<Count>; ++lane) values[n + lane] = run[lane];
    }
  }

  __device__ void add(LeftTile left, RightTile right) {
#pragma unroll 8
    for (int depth = 0; depth < Left::kDepth; ++depth) {
      T a[kRows];
      T b[kColumns];
      read(a, left, threadIdx.x / kSide, depth);
      read(b, right, threadIdx.x % kSide, depth);
#pragma unroll
      for (int i = 0; i < kRows; ++i) {
#pragma unroll
        for (int j = 0; j < kColumns; ++j) sums[i][j] = fma(a[i], b[j], sums[i][j]);
      }
    }
  }

  template <typename Result>
  __device__ void write(Result result) const {
#pragma unroll
    for (int i = 0; i < kRows; ++i) {
#pragma unroll
      for (int j = 0; j < kColumns; ++j) {
        *result.at(place<kRows>(threadIdx.x / kSide, i), place<kColumns>(threadIdx.x % kSide, j)) = sums[i][j];
      }
    }
  }
};

}  // namespace fusile
