// Rasterization: the order in which blocks take the tiles of a GEMM.
#pragma once

#include "block.cuh"

namespace fusile {

struct TilePlace {
  i32 batch;
  i32 row;
  i32 column;
};

/// Tiles go down a band of rows before they go across, so that those in work at one time share operands in the cache.
/// So if the rows have an even number, tiles 2n and 2n + 1 have the same columns.
__device__ inline TilePlace place_tile(u32 tile, u32 row_tiles, u32 column_tiles) {
  constexpr u32 kBandRows = 16;
  const u32 batch = tile / (row_tiles * column_tiles);
  const u32 in_batch = tile % (row_tiles * column_tiles);
  const u32 first_row = in_batch / (kBandRows * column_tiles) * kBandRows;
  const u32 in_band = in_batch % (kBandRows * column_tiles);
  const u32 band_rows = row_tiles <= kBandRows ? row_tiles : min(kBandRows, row_tiles - first_row);
  return {i32(batch), i32(first_row + in_band % band_rows), i32(in_band / band_rows)};
}

/// The same, but those two have the same rows. The columns must have an even number.
__device__ inline TilePlace place_tile_beside_partner(u32 tile, u32 row_tiles, u32 column_tiles) {
  const TilePlace pair = place_tile(tile / 2, row_tiles, column_tiles / 2);
  return {pair.batch, pair.row, i32(2 * pair.column + tile % 2)};
}

}  // namespace fusile
