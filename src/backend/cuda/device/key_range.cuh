// Finds the tiles of keys that a mask leaves to a block of attention's rows.
#pragma once

#include "tile_stream.cuh"

namespace fusile {

/// Looks at `Rows` rows, which is one if the mask is the same for all. It takes `Width` keys at a time or, with a
/// `Width` of zero, only those at the two ends of each tile. A row that a `Finite` mask hides wholly needs all keys.
template <int Threads, int Rows, int TileKeys, int Width, bool Finite>
struct MaskScan {
  /// For all threads of the block. `matters(row, vector)` says whether any of those keys does. `scratch` has room for
  /// a range for each warp.
  template <typename Matters>
  static __device__ TileRange narrow(TileRange range, TileRange* scratch, const Matters& matters) {
    if (range.is_empty()) return range;
    if constexpr (Rows > 1 && Width > 0) {
      // Mostly nothing can be left out, and that shows at the ends.
      const TileRange ends =
          scan({range.first, range.first + 1}, matters).join(scan({range.last - 1, range.last}, matters));
      const TileRange found = in_block(ends, scratch);
      if (found.first == range.first && found.last == range.last) return range;
    }
    TileRange found = scan(range, matters);
    if constexpr (Finite && Rows > 1) {
      found = among<kTeam>(found);
      if (found.is_empty()) found = range;
    }
    found = in_block(found, scratch);
    return Finite && found.is_empty() ? range : found;
  }

 private:
  static constexpr int kTeam = Threads / Rows;
  static constexpr int kLooksInTile = Width == 0 ? 2 : TileKeys / (Width == 0 ? 1 : Width);

  template <typename Matters>
  static __device__ TileRange scan(TileRange range, const Matters& matters) {
    TileRange found{0x7fffffff, 0};
#pragma unroll 4
    for (u32 look = range.first * kLooksInTile + threadIdx.x % kTeam; look < range.last * kLooksInTile; look += kTeam) {
      const i32 tile = look / kLooksInTile;
      const i32 vector = Width == 0 ? tile * TileKeys + look % 2 * (TileKeys - 1) : look;
      if (matters(threadIdx.x / kTeam, vector)) found = found.join({tile, tile + 1});
    }
    return found;
  }

  template <int Lanes>
  static __device__ TileRange among(TileRange range) {
#pragma unroll
    for (int distance = 1; distance < Lanes; distance *= 2) {
      range = range.join({__shfl_xor_sync(~0u, range.first, distance), __shfl_xor_sync(~0u, range.last, distance)});
    }
    return range;
  }

  static __device__ TileRange in_block(TileRange range, TileRange* scratch) {
    range = {__reduce_min_sync(~0u, range.first), __reduce_max_sync(~0u, range.last)};
    __syncthreads();
    if (threadIdx.x % kWarpThreads == 0) scratch[threadIdx.x / kWarpThreads] = range;
    __syncthreads();
#pragma unroll
    for (int warp = 0; warp < Threads / kWarpThreads; ++warp) range = range.join(scratch[warp]);
    return range;
  }
};

}  // namespace fusile
