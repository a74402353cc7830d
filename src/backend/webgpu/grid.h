// How the threads of a workgroup share a tile of a product, and which such grid is fastest.
#pragma once

#include <vector>

#include "backend/webgpu/products/quad.h"

namespace fusile::webgpu {

/// A tile has lines, each of which is some quads: vectors of four results. All numbers are powers of two.
struct Grid {
  /// The threads across the lines and along them. Those that remain make further slices, each for a part of the depth.
  int across = 16;
  int along = 16;
  /// Of one thread.
  int lines = 4;
  int quads = 1;

  [[nodiscard]] int slices() const { return kThreads / (across * along); }
  [[nodiscard]] int height() const { return across * lines; }
  [[nodiscard]] int width() const { return along * quads * kQuad; }
};

/// The vectors that an operand's tile takes in the workgroup's memory, with its padding.
inline int vectors_of_tile(int side, int depth) { return ((side / kQuad) | 1) * depth; }

/// The depth that one step of the main loop takes, or 0 if none fits into `room` vectors. `height` is 0 if the lines'
/// operand is in memory already.
int depth_of_step(const Grid& grid, int height, double depth, i64 room);

struct ProductShape {
  double batch = 1;
  double lines = 1;
  double width = 1;
  /// Of each of the products that are in registers together.
  std::vector<double> depths;
  /// In vectors.
  i64 room = 0;
};

/// Those worth trying.
std::span<const Grid> grids();

/// Of one multiprocessor, for all the tiles. Nothing if the grid does not fit.
std::optional<double> estimate_cycles(const Grid& grid, const ProductShape& shape, const Target& target);

}  // namespace fusile::webgpu
