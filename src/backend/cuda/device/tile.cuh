// The multistage main loop of a GEMM without TMA and wgmma. All threads of a block fill a ring of slots in shared
// memory, each with one step of the depth of both operands, and multiply what has arrived. They leave the sums in
// shared memory for the epilogue. The operands are functions, so that prologues and the patches of a convolution need
// nothing of their own: it is an implicit GEMM.
//
// Both operands are seen as [outer][depth]: the outer side is the rows of the left one and the columns of the right.
#pragma once

#include "async_copy.cuh"

namespace fusile {

/// The direction in which elements are neighbours.
enum class Along { Rows, Columns };

/// A matrix in shared memory. Each line is padded by some elements, which spreads the lines over the banks.
template <typename T, int Rows, int Columns, Along Layout, int Padding = kVectorBytes / sizeof(T)>
struct Tile {
  using Element = T;
  static constexpr Along kLayout = Layout;
  static constexpr int kColumns = Columns;
  static constexpr int kPitch = (Layout == Along::Columns ? Columns : Rows) + Padding;
  static constexpr int kBytes = (Layout == Along::Columns ? Rows : Columns) * kPitch * sizeof(T);

  /// In `shared_memory`, in bytes.
  int offset;

  __device__ T* at(int row, int column) const {
    T* const first = reinterpret_cast<T*>(shared_memory + offset);
    return first + (Layout == Along::Columns ? row * kPitch + column : column * kPitch + row);
  }
  __device__ u32 address(int row, int column) const { return u32(__cvta_generic_to_shared(at(row, column))); }

  /// One of several tiles that follow each other.
  __device__ Tile layer(int n) const { return {offset + n * kBytes}; }

  /// Of neighbouring columns.
  template <int Width>
  __device__ void write(int row, int column, const Vector<T, Width>& vector) const {
    if constexpr (Layout == Along::Columns) {
      store(at(row, column), vector);
    } else {
#pragma unroll
      for (int lane = 0; lane < Width; ++lane) *at(row, column + lane) = vector[lane];
    }
  }
};

/// Each warp has `Rows` × `Columns` of the tile, and `Down` × `Across` warps cover it. Further warps form further
/// layers, which take turns along the depth.
template <int Rows, int Columns, int Down, int Across>
struct WarpGrid {
  static constexpr int kRows = Rows;
  static constexpr int kColumns = Columns;
  static constexpr int kLayers = kBlockThreads / kWarpThreads / (Down * Across);

  static __device__ int first_row() { return threadIdx.x / kWarpThreads / Across % Down * Rows; }
  static __device__ int first_column() { return threadIdx.x / kWarpThreads % Across * Columns; }
  static __device__ int layer() { return kLayers == 1 ? 0 : threadIdx.x / kWarpThreads / (Down * Across); }
};

/// One thread's share of one step of an operand, on its way from global to shared memory. The tile's lines run the way
/// that the operand's elements are neighbours, and neighbouring threads move neighbouring vectors of `Width` elements.
///
/// `read(line, vector, step)` gives a `UnitSource` if the operand is `Copied`, and else the vector.
template <typename T, int Outer, int Depth, bool AlongDepth, int Width, bool Copied>
class Operand {
 public:
  /// The lanes of mma.sync read four lines of eight float32 elements at once, or of four float64 ones either way.
  static constexpr int kPadding = kSame<T, f64> ? 4 : AlongDepth ? kVectorBytes / int(sizeof(T)) : 8;
  using Staged = Tile<T, Outer, Depth, AlongDepth ? Along::Columns : Along::Rows, kPadding>;

  template <typename Index, typename Read>
  __device__ void begin(Staged tile, Index step, const Read& read) {
    for_each_vector([&](int n, int line, int vector) {
      if constexpr (Copied) {
        start_copy<Width * sizeof(T)>(u32(__cvta_generic_to_shared(place(tile, line, vector))),
                                      read(line, vector, step));
      } else {
        held_[n] = read(line, vector, step);
      }
    });
  }

  __device__ void end(Staged tile) const {
    if constexpr (!Copied) {
      for_each_vector([&](int n, int line, int vector) { store(place(tile, line, vector), held_[n]); });
    }
  }

 private:
  static constexpr int kLineVectors = (AlongDepth ? Depth : Outer) / Width;
  static constexpr int kVectors = Outer * Depth / Width;
  static constexpr int kShare = (kVectors + kBlockThreads - 1) / kBlockThreads;
  static_assert(kBlockThreads % kLineVectors == 0);

  static __device__ T* place(Staged tile, int line, int vector) {
    return tile.at(0, 0) + line * Staged::kPitch + vector * Width;
  }

  template <typename Visit>
  static __device__ void for_each_vector(const Visit& visit) {
    if (kVectors < kBlockThreads && threadIdx.x >= kVectors) return;
    // Signed, so that the compiler folds the steps between lines into the addresses.
    const int line = threadIdx.x / kLineVectors;
#pragma unroll
    for (int n = 0; n < kShare; ++n) visit(n, line + n * (kBlockThreads / kLineVectors), threadIdx.x % kLineVectors);
  }

  Vector<T, Width> held_[kShare] = {};
};

/// Adds the steps in [first, last) to `sums`, which come from fma.cuh or mma.cuh. Shared memory is free afterwards.
///
/// The sums `begin` a step before the next copies start, `end` it after that, and `finish` what they have put off.
template <typename Left, typename Right, int Slots, typename Sums, typename Index, typename ReadLeft,
          typename ReadRight>
__device__ void multiply(Sums& sums, Index first, Index last, const ReadLeft& read_left, const ReadRight& read_right) {
  using LeftTile = typename Left::Staged;
  using RightTile = typename Right::Staged;
  constexpr int kSlotBytes = LeftTile::kBytes + RightTile::kBytes;

  Left left;
  Right right;
  const auto begin_filling = [&](int slot, Index step) {
    if (step < last) {
      left.begin({slot}, step, read_left);
      right.begin({slot + LeftTile::kBytes}, step, read_right);
    }
    commit_copies();
  };
  const auto end_filling = [&](int slot, Index step) {
    if (step >= last) return;
    left.end({slot});
    right.end({slot + LeftTile::kBytes});
  };
#pragma unroll 1
  for (int n = 0; n < Slots - 1; ++n) {
    begin_filling(n * kSlotBytes, first + n);
    end_filling(n * kSlotBytes, first + n);
  }

  // Each turn fills the slot that the one before has multiplied.
  int filling = (Slots - 1) * kSlotBytes;
#pragma unroll 1
  for (Index step = first; step < last; ++step) {
    const int ready = filling == (Slots - 1) * kSlotBytes ? 0 : filling + kSlotBytes;
    await_copies<Slots - 2>();
    __syncthreads();
    sums.begin(LeftTile{ready}, RightTile{ready + LeftTile::kBytes});
    begin_filling(filling, step + (Slots - 1));
    sums.end(LeftTile{ready}, RightTile{ready + LeftTile::kBytes});
    end_filling(filling, step + (Slots - 1));
    filling = ready;
  }
  sums.finish();
  __syncthreads();
}

/// A barrier for the `Split` blocks of a cluster that share the depth of a tile.
template <int Split>
__device__ void meet() {
  if constexpr (Split == 1) {
    __syncthreads();
  } else {
    asm volatile("barrier.cluster.arrive;\nbarrier.cluster.wait;" ::: "memory");
  }
}

/// Adds up a vector of a result over its layers in all of those blocks, in one order, so that each run gives the same
/// bits.
template <int Width, int Layers, int Split, typename Result>
__device__ auto total(Result result, int row, int column) {
  using T = typename Result::Element;
  Vector<T, Width> sum;
#pragma unroll
  for (int rank = 0; rank < Split; ++rank) {
    const T* first = result.at(row, column);
    if constexpr (Split > 1) asm volatile("mapa.u64 %0, %0, %1;" : "+l"(first) : "r"(rank));
#pragma unroll
    for (int layer = 0; layer < Layers; ++layer) {
      const Vector<T, Width> part = load<Width>(first + layer * Result::kBytes / sizeof(T));
#pragma unroll
      for (int lane = 0; lane < Width; ++lane) sum[lane] = rank + layer == 0 ? part[lane] : sum[lane] + part[lane];
    }
  }
  return sum;
}

}  // namespace fusile
