// Merges the states of a fold whose tiles were shared among `KeyWarps` warps, and the `Split` blocks of a cluster.
#pragma once

#include "fragments.cuh"
#include "hopper.cuh"

namespace fusile {

/// A row's reductions, and one piece of each product.
template <int Values, int Products, int Width>
struct FoldState {
  f32 of_row[Values];
  Vector<f32, Width> pieces[Products];
};

/// `Sums` are the fragments of one product. Only the first `Rows` rows can exist.
template <int RowWarps, int KeyWarps, int Split, int Rows, int Values, int Products, typename Sums>
class SplitFold {
 public:
  static constexpr int kWidth = sizeof(typename Sums::Piece) / sizeof(f32);
  using State = FoldState<Values, Products, kWidth>;

  /// Calls `finish(row, vector, state)` for this block's share of the results. `own(piece)` is the thread's state. They
  /// are merged in one order, so that each run gives the same bits. It overwrites the block's tiles.
  template <typename Own, typename Merge, typename Finish>
  static __device__ void run(i32 rank, const Own& own, const Merge& merge, const Finish& finish) {
    const i32 warp = threadIdx.x / kWarpThreads;
    __syncthreads();
#pragma unroll
    for (int piece = 0; piece < Sums::kPieces; ++piece) {
      const State state = own(piece);
      const i32 row = warp % RowWarps * 16 + Sums::row(piece);
      if (row < Rows) put(shelf(warp / RowWarps), row, Sums::vector(piece), state);
    }
    __syncthreads();
    const auto of_warp = [](int n) { return shelf(n); };
    if constexpr (Split == 1) {
      join<KeyWarps>(0, 1, of_warp, merge, finish);
    } else {
      join<KeyWarps>(0, 1, of_warp, merge,
                     [](i32 row, i32 vector, const State& state) { put(shelf(KeyWarps), row, vector, state); });
      sync_cluster();
      join<Split>(rank, Split, [](int n) { return in_cluster(shelf(KeyWarps), n); }, merge, finish);
      // A block's shared memory goes when the block ends.
      sync_cluster();
    }
  }

 private:
  static constexpr int kVectors = 4 * Sums::kRowPieces;
  static constexpr int kFloatsOfProducts = Products * kVectors * kWidth;
  // A row's values follow its products, and spread the rows over the banks.
  static constexpr int kPitch = kFloatsOfProducts + (Values + 3) / 4 * 4;

  static __device__ f32* shelf(int n) { return tile_pointer<f32>(tile_memory_address()) + n * Rows * kPitch; }

  static __device__ void put(f32* first, i32 row, i32 vector, const State& state) {
    f32* const line = first + row * kPitch;
#pragma unroll
    for (int n = 0; n < Products; ++n) store(line + (n * kVectors + vector) * kWidth, state.pieces[n]);
    if (vector != 0) return;
#pragma unroll
    for (int n = 0; n < Values; ++n) line[kFloatsOfProducts + n] = state.of_row[n];
  }

  static __device__ State get(const f32* first, i32 row, i32 vector) {
    const f32* const line = first + row * kPitch;
    State state;
#pragma unroll
    for (int n = 0; n < Values; n += 4) {
      const Vector<f32, 4> values = load<4>(line + kFloatsOfProducts + n);
#pragma unroll
      for (int lane = 0; lane < 4 && n + lane < Values; ++lane) state.of_row[n + lane] = values[lane];
    }
#pragma unroll
    for (int n = 0; n < Products; ++n) state.pieces[n] = load<kWidth>(line + (n * kVectors + vector) * kWidth);
    return state;
  }

  template <int Count, typename ShelfOf, typename Merge, typename Use>
  static __device__ void join(i32 rank, i32 ranks, const ShelfOf& shelf_of, const Merge& merge, const Use& use) {
    const i32 share = (Rows * kVectors + ranks - 1) / ranks;
#pragma unroll 1
    for (u32 n = rank * share + threadIdx.x; n < min((rank + 1) * share, Rows * kVectors);
         n += RowWarps * KeyWarps * kWarpThreads) {
      State parts[Count];
#pragma unroll
      for (int part = 0; part < Count; ++part) parts[part] = get(shelf_of(part), n / kVectors, n % kVectors);
#pragma unroll
      for (int distance = 1; distance < Count; distance *= 2) {
#pragma unroll
        for (int part = 0; part < Count; part += 2 * distance) merge(parts[part], parts[part + distance]);
      }
      use(n / kVectors, n % kVectors, parts[0]);
    }
  }
};

}  // namespace fusile
