// The sums that the tensor cores leave in a warp's registers, and their way to the epilogue.
//
// Of each 16 × 8 fragment, a lane holds two neighbouring columns in each of two rows that are 8 apart. The four lanes
// that share a row trade their pairs, so that each has `Width` neighbours for one wide access. Such a run is a piece.
// Pieces count down the rows first, so that what a column needs, such as its bias, is not kept for long.
#pragma once

#include "block.cuh"

namespace fusile {

/// A thread's sums of 16 rows, as they lie, in runs of `Width`. A run of more than two is not of neighbouring columns,
/// unless the right operand's columns were reordered for that.
template <int Width>
struct Runs {
  static __device__ i32 row(int n) { return n % 2 * 8 + threadIdx.x % kWarpThreads / 4; }
  /// In units of `Width` columns.
  static __device__ i32 vector(int n) {
    const int lane = threadIdx.x % 4;
    return Width == 1 ? n / 4 * 8 + lane * 2 + n / 2 % 2 : n / 2 * 4 + lane;
  }

  template <typename T>
  static __device__ Vector<T, Width> get(const T* sums, int n) {
    Vector<T, Width> run;
#pragma unroll
    for (int lane = 0; lane < Width; ++lane) run[lane] = sums[place(n, lane)];
    return run;
  }
  template <typename T>
  static __device__ void put(T* sums, int n, const Vector<T, Width>& run) {
#pragma unroll
    for (int lane = 0; lane < Width; ++lane) sums[place(n, lane)] = run[lane];
  }

 private:
  static __device__ int place(int n, int lane) {
    const int column = n / 2 * Width + lane;
    return column / 2 * 4 + n % 2 * 2 + column % 2;
  }
};

/// How a lane comes by its pieces.
enum class Pieces {
  Traded,
  /// Pieces of one or two columns, as in rows that are not aligned, would fill only parts of sectors. So the lanes
  /// trade rows for columns first, and each access of the warp has runs of 32 columns.
  Spread,
  /// It has them already, since the right operand's columns were reordered.
  InPlace,
};

/// A warp has `Blocks` times 16 rows, 64 apart, of `Products` products that lie side by side.
template <int Blocks, int Products, int Columns, int Width, Pieces Way = Pieces::Traded>
struct Fragments {
  using Piece = Vector<f32, Width>;
  static constexpr bool kSpreads = Way == Pieces::Spread;
  static constexpr int kTradedWidth = Way == Pieces::InPlace ? 2 : Width;
  static constexpr int kProducts = Products;
  static constexpr int kRowPieces = Columns / 4 / Width;
  static constexpr int kPieces = Blocks * 2 * kRowPieces;
  static_assert(kRowPieces * 4 * Width == Columns);

  static constexpr int kSums = Products * Columns / 2;

  f32 sums[Blocks][kSums];

  /// From the warp's first row.
  static __device__ i32 row(int piece) {
    const int block = piece / 2 % Blocks * 64;
    if constexpr (!kSpreads) return block + Runs<Width>::row(piece);
    const int run = run_of(piece) / 2;
    const int in_half = Width == 1 ? run % 2 * 4 + run / 2 % 4 : threadIdx.x / 16 % 2 * 4 + run % 4;
    return block + piece % 2 * 8 + in_half;
  }

  /// The piece's place in its row, in units of `Width` columns.
  static __device__ i32 vector(int piece) {
    if constexpr (kSpreads && Width == 1) return run_of(piece) / 16 * 32 + threadIdx.x % 16 * 2 + threadIdx.x / 16 % 2;
    if constexpr (kSpreads) return run_of(piece) / 8 * 16 + threadIdx.x % 16;
    // After one round of trading, the second and the third lane have each other's places.
    const int lane = threadIdx.x % 4;
    return Runs<Width>::vector(run_of(piece)) + (kTradedWidth == 4 ? lane % 2 - lane / 2 : 0);
  }

  /// Comes before the pieces are taken. The two low bits of a fragment's number change places with those of the row,
  /// and for single columns, their lowest bit with the third.
  __device__ void spread() {
    constexpr int kRounds = !kSpreads ? 0 : Width == 1 ? 3 : 2;
#pragma unroll
    for (int round = 0; round < kRounds; ++round) {
      const int apart = round == 2 ? 1 : 4 << round;
#pragma unroll
      for (int n = 0; n < Blocks * kSums; ++n) {
        f32* const first = &sums[n / kSums][n % kSums];
        if ((n & apart) == 0) trade(first[0], first[apart], 4 << round);
      }
    }
  }

  /// The whole warp calls it, with constants.
  __device__ Piece take(int product, int piece) const {
    Piece values = Runs<Width>::get(sums[piece / 2 % Blocks] + product * Columns / 2, run_of(piece));
#pragma unroll
    for (int distance = 1; distance < kTradedWidth / 2; distance *= 2) {
#pragma unroll
      for (int lane = 0; lane < Width; ++lane) {
        if ((lane / 2 & distance) == 0) trade(values[lane], values[lane + 2 * distance], distance);
      }
    }
    return values;
  }

 private:
  static __device__ int run_of(int piece) { return piece / (2 * Blocks) * 2 + piece % 2; }

  /// Transposes a 2 × 2 matrix whose rows are in two lanes.
  static __device__ void trade(f32& first, f32& second, int distance) {
    const bool is_upper = (threadIdx.x & distance) != 0;
    const f32 received = __shfl_xor_sync(~0u, is_upper ? first : second, distance);
    first = is_upper ? received : first;
    second = is_upper ? second : received;
  }
};

}  // namespace fusile
