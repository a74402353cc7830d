// Products that share a tile, and what follows them, before any tiling is chosen.
#pragma once

#include <array>
#include <optional>
#include <vector>

#include "backend/gpu/walk.h"
#include "nest/tile_reductions.h"

namespace fusile {

/// The most points along a line that a thread finishes at a time, if the epilogue reduces.
inline constexpr int kWidestReducedPiece = 8;

/// For each element: putting it into shared memory, and two passes over that.
inline constexpr int kInstructionsToReduce = 8;

/// Those of a warp's fragments.
inline constexpr int kPresummedRows = 16;
inline constexpr int kInstructionsToPresum = 2;

struct Gemm {
  /// They have the same axes, and are multiplied for the same tile.
  std::vector<TermId> products;
  /// By product: the summed axes, the outermost first.
  std::vector<std::vector<int>> depths;
  /// The rows and the columns, each with the outermost first.
  std::array<std::vector<int>, 2> axes;
  /// Whether the results that are neighbours in memory are those of neighbouring rows.
  bool along_rows = false;
  /// For each element. Its inputs are the products, and its one output is the operand of `reductions`.
  Work epilogue;

  /// A buffer that lies in shared memory, or -1. No copy from global memory can fetch it.
  int buffer_on_chip = -1;

  std::optional<TileReductions> reductions;
  /// The rows and the columns of what is reduced to one value.
  std::array<int, 2> chunk{1, 1};
  int reduced_element_bytes = 0;

  /// Whether the main loop adds up `kPresummedRows` itself, and stages those sums. Its outputs are then their operands.
  bool presums = false;

  /// The same GEMM for a main loop that can do so, if its reductions allow it.
  [[nodiscard]] Gemm presumming(const Nest& nest) const;
  /// A reduction must find whole chunks, and whole sums, in a tile.
  [[nodiscard]] bool admits(int rows, int columns, int split_k) const;
  /// The shared memory in which a tile keeps the operand of its reductions.
  [[nodiscard]] int staged_bytes(int rows, int columns) const;
};

/// The stores have all the axes of the products, and maybe more, unless they reduce.
Gemm plan_gemm(const Task& task, std::span<const TermId> products, std::span<const int> stores);

}  // namespace fusile
