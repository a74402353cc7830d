// The chunks of a reduction that the tile of a GEMM can hold, so that its epilogue reduces them.
#pragma once

#include "target/target.h"

namespace fusile {

/// The results of shorter chunks would cost as much to store and read as the reduction's operand.
inline constexpr i64 kShortestTileChunk = 32;

/// Chunks are powers of two up to this. It is 0 where products have no tiles in memory that threads share.
inline i64 longest_tile_chunk(const Target& target) {
  // A float32 for each element of the tile, and half as much again for the operands.
  constexpr i64 kBytesPerElement = 6;
  i64 chunk = target.is_gpu ? target.tile_rows : 0;
  while (chunk * target.tile_columns * kBytesPerElement > target.local_bytes) chunk /= 2;
  return chunk;
}

}  // namespace fusile
