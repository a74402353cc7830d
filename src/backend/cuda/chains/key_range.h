// Writes the search of device/key_range.cuh for the tiles of keys that masks leave to a block.
#pragma once

#include <string_view>
#include <vector>

#include "backend/cuda/products/operand.h"
#include "backend/gpu/chains/chain.h"

namespace fusile::cuda {

struct KeyTiles {
  const Side& rows;
  const Side& keys;
  int threads;
  /// The blocks that share the range.
  int split;
  /// A pointer to shared memory that is free meanwhile.
  std::string scratch;
};

/// Declares the variable `range`.
void write_key_range(const Task& task, Scope& scope, const ChainPass& pass, const KeyTiles& tiles);

}  // namespace fusile::cuda
