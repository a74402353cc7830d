// The main loop of a matrix product. A block computes one tile of the result, and leaves it in shared memory for the
// epilogue. The operands are functions, so that prologues and the patches of a convolution need nothing of their own.
//
// Both operands are seen as [outer][depth]: the outer side is the rows of the left one and the columns of the right.
#pragma once

#include "block.cuh"

namespace fusile {

/// The direction in which elements are neighbours.
enum class Along { Rows, Columns };

/// A matrix in shared memory. Each line is padded by one vector, which spreads the lines over the banks.
template <typename T, int Rows, int Columns, Along Layout>
struct Tile {
  static constexpr Along kLayout = Layout;
  static constexpr int kPitch = (Layout == Along::Columns ? Columns : Rows) + kVectorBytes / sizeof(T);
  static constexpr int kBytes = (Layout == Along::Columns ? Rows : Columns) * kPitch * sizeof(T);

  /// In `shared_memory`, in bytes.
  int offset;

  __device__ T* at(int row, int column) const {
    T* const first = reinterpret_cast<T*>(shared_memory + offset);
    return first + (Layout == Along::Columns ? row * kPitch + column : column * kPitch + row);
  }

  template <Along Direction, int Width>
  __device__ void write(int row, int column, const Vector<T, Width>& vector) const {
    if constexpr (Direction == Layout) {
      store(at(row, column), vector);
    } else {
#pragma unroll
      for (int lane = 0; lane < Width; ++lane) at(row, column)[lane * kPitch] = vector[lane];
    }
  }
};

/// One thread's share of one step of an operand, on its way from global to shared memory. It is read in vectors that
/// run in `Direction`, and neighbouring threads read neighbouring vectors.
template <typename T, int Outer, int Depth, Along Direction, int Width>
struct Operand {
  using Element = T;
  static constexpr int kOuter = Outer;
  static constexpr int kDepth = Depth;
  static constexpr Along kDirection = Direction;
  static constexpr bool kAlongDepth = Direction == Along::Columns;
  static constexpr int kLineVectors = (kAlongDepth ? Depth : Outer) / Width;
  static constexpr int kShare = Outer * Depth / Width / kBlockThreads;
  static_assert(kShare * kBlockThreads * Width == Outer * Depth);

  Vector<T, Width> held[kShare];

  /// `read(outer, depth)` counts in vectors along their direction; `outer` lies within the tile.
  template <typename Index, typename Read>
  __device__ void fetch(Index step, const Read& read) {
#pragma unroll
    for (int n = 0; n < kShare; ++n) {
      const int line = (n * kBlockThreads + threadIdx.x) / kLineVectors;
      const int vector = (n * kBlockThreads + threadIdx.x) % kLineVectors;
      held[n] = kAlongDepth ? read(line, step * kLineVectors + vector) : read(vector, step * Depth + line);
    }
  }

  template <typename Destination>
  __device__ void put(Destination tile) const {
#pragma unroll
    for (int n = 0; n < kShare; ++n) {
      const int line = (n * kBlockThreads + threadIdx.x) / kLineVectors;
      const int first = (n * kBlockThreads + threadIdx.x) % kLineVectors * Width;
      tile.template write<Direction>(kAlongDepth ? line : first, kAlongDepth ? first : line, held[n]);
    }
  }
};

/// Fills `result` with the product. `Sums` is the accumulators and their arithmetic, from fma.cuh or mma.cuh.
///
/// The operands pass through two pairs of tiles, so that one step is fetched while the one before is multiplied. Those
/// take up to `StagingBytes` from where `result` begins: the result is written only when they are done with.
template <typename Sums, int StagingBytes, typename Index, typename ReadLeft, typename ReadRight, typename Result>
__device__ void multiply(Index steps, const ReadLeft& read_left, const ReadRight& read_right, Result result) {
  using LeftTile = typename Sums::LeftTile;
  using RightTile = typename Sums::RightTile;
  constexpr int kPairBytes = LeftTile::kBytes + RightTile::kBytes;
  static_assert(2 * kPairBytes <= StagingBytes);
  const auto left_tile = [&](Index step) { return LeftTile{result.offset + int(step & 1) * kPairBytes}; };
  const auto right_tile = [&](Index step) { return RightTile{left_tile(step).offset + LeftTile::kBytes}; };

  Sums sums{};
  // One turn more than there are steps, so that the operands' code appears only once.
#pragma unroll 1
  for (Index step = 0; step <= steps; ++step) {
    typename Sums::Left left;
    typename Sums::Right right;
    if (step < steps) {
      left.fetch(step, read_left);
      right.fetch(step, read_right);
    }
    if (step > 0) sums.add(left_tile(step - 1), right_tile(step - 1));
    if (step < steps) {
      left.put(left_tile(step));
      right.put(right_tile(step));
    }
    __syncthreads();
  }
  sums.write(result);
  __syncthreads();
}

}  // namespace fusile
