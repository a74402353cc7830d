// What generated code and the drivers that call it agree on.
#pragma once

#include <cstddef>
#include <cstdint>

#include "support/arithmetic.h"

namespace fusile::cpu {

/// That `Frame::zeros` has.
inline constexpr i64 kFewestZeroBytes = 16 << 10;

/// Values on chip, in a worker's scratch memory: element (row, column) is `row * stride + column` elements past
/// `origin`. A tile holds only some rows and columns, so the origin itself may lie outside the scratch memory.
struct TileView {
  std::uintptr_t origin = 0;
  i64 stride = 0;
};

struct Frame {
  void* const* buffers = nullptr;
  const i64* sizes = nullptr;
  const TileView* tiles = nullptr;
  /// Stands in for the padding of a convolution's input.
  const void* zeros = nullptr;
};

/// Does its work for a range of rows and of columns. `column_begin` is a multiple of the panel width, and so is
/// `column_end`, unless it is the last.
using Routine = void (*)(const Frame* frame, i64 batch, i64 row_begin, i64 row_end, i64 column_begin, i64 column_end);

/// A matrix that the epilogue reads or writes, with the rows and columns of the product.
struct EpilogueOperand {
  std::uintptr_t address = 0;
  i64 row_stride = 0;  ///< In bytes.
};
inline constexpr int kMaxEpilogueOperands = 3;

/// A few rows of a product by some neighbouring panels: one register tile after another.
///
/// The left operand is reached through a table of pointers, one for each row and tap, each to a run of `depth`
/// elements. A matrix has one tap; a convolution has one for each position of its window. That is an implicit GEMM with
/// an indirection buffer, which needs no im2col.
struct TileJob {
  const void* const* runs = nullptr;
  i64 runs_per_row = 0;
  i64 taps = 0;
  i64 depth = 0;
  /// In bytes: where in each run to start, and the step along it.
  i64 run_offset = 0;
  i64 run_step = 0;
  /// `taps * depth` rows of the first panel, and the bytes from one panel to the next.
  std::uintptr_t panel = 0;
  i64 panel_stride = 0;
  i64 panels = 0;
  void* result = nullptr;
  i64 result_stride = 0;  ///< In bytes.
  /// Whether to add to what `result` holds.
  i64 accumulates = 0;
  /// If set, it has a float32 for each column of the panels, which is added to the sums. They are then bounded.
  const std::byte* bias = nullptr;
  float low = 0;
  float high = 0;
  /// Is fetched into the cache, and moves on by `prefetch_step` bytes for each row of a panel. For each further
  /// panel it starts `panel_stride` bytes later.
  std::uintptr_t prefetch = 0;
  i64 prefetch_step = 0;
  /// Their part for each tile is fetched while the tile is multiplied, so that the epilogue does not wait for memory.
  i64 epilogue_operand_count = 0;
  const EpilogueOperand* epilogue_operands = nullptr;
};

using Microkernel = void (*)(const TileJob* job);

}  // namespace fusile::cpu
