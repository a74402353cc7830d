// The rows and columns that one task of a nest with products has, and where its tiles lie.
#pragma once

#include <algorithm>
#include <bit>

#include "backend/cpu/driver.h"
#include "backend/cpu/host.h"
#include "backend/cpu/products/row_block.h"

namespace fusile::cpu {

inline i64 element_bytes(const Product& product) { return product.dtype == DType::Float64 ? 8 : 4; }

/// A part of the depth: some taps, and a part of each of their runs.
struct Piece {
  Piece(const ProductBlocking& blocked, i64 number)
      : taps(blocked.taps, blocked.tap_pieces, number / blocked.run_pieces),
        run(blocked.run_length, blocked.run_pieces, number % blocked.run_pieces),
        first_step((taps.begin * blocked.run_length) + run.begin) {}

  [[nodiscard]] Range steps() const { return {first_step, first_step + (taps.size() * run.size())}; }

  Share taps;
  Share run;
  i64 first_step;
};

class ProductBlock {
 public:
  ProductBlock(const Task& task, const RowBlock& block)
      : task_(task),
        schedule_(task.compiled.schedule),
        blocking_(task.blocking),
        workspace_(task.workspace),
        panel_bytes_(host().panel_bytes()),
        chunk_(task.number % blocking_.chunks),
        block_(task.number / blocking_.chunks),
        batch_(block.batch),
        first_row_(block.rows.begin),
        all_tiles_(ceil_divide(block.rows.end - first_row_, host().tile_rows)),
        short_tile_((block.rows.end - first_row_) / all_tiles_),
        tall_tiles_((block.rows.end - first_row_) % all_tiles_),
        tiles_(all_tiles_, block.blocks, block.number),
        streamed_panels_(share_of_panels(blocking_.panels, blocking_.chunks, chunk_)),
        rows_{first_row_of(tiles_.begin), first_row_of(tiles_.end)} {}

  [[nodiscard]] const Product& product(std::size_t number) const { return schedule_.products[number]; }
  [[nodiscard]] const Blocking& blocking() const { return blocking_; }
  [[nodiscard]] std::byte* scratch() const { return workspace_.scratch; }
  [[nodiscard]] Range rows() const { return rows_; }
  /// The register tiles of rows.
  [[nodiscard]] Share tiles() const { return tiles_; }
  [[nodiscard]] Range rows_of(i64 tile) const { return {first_row_of(tile), first_row_of(tile + 1)}; }

  /// With a ragged depth these are only those of the group, and at least one, which may be empty.
  [[nodiscard]] i64 pieces(std::size_t number) const {
    const ProductBlocking& blocked = blocking_.products[number];
    if (!task_.compiled.nest.has_ragged_depth()) return blocked.pieces();
    return std::max<i64>(ceil_divide(group().end - group().begin, blocked.deepest_piece()), 1);
  }

  [[nodiscard]] Piece piece(std::size_t number, i64 position) const {
    const ProductBlocking& blocked = blocking_.products[number];
    if (!task_.compiled.nest.has_ragged_depth()) return {blocked, position};
    // Its depth has one axis, which is either the taps or their run.
    Piece piece(blocked, 0);
    Share& share = blocked.taps > 1 ? piece.taps : piece.run;
    share = {group().end - group().begin, pieces(number), position};
    piece.first_step = share.begin += group().begin;
    share.end += group().begin;
    return piece;
  }

  [[nodiscard]] bool is_streamed(std::size_t number) const {
    return schedule_.tiles[schedule_.products[number].result].use == TileUse::Streamed;
  }

  [[nodiscard]] Range panels_of(std::size_t number) const {
    return is_streamed(number) ? Range{streamed_panels_.begin, streamed_panels_.end}
                               : Range{0, blocking_.products[number].panels};
  }

  [[nodiscard]] Range columns_of(std::size_t number, Range panels) const {
    const i64 width = panel_bytes_ >> std::countr_zero<std::uint64_t>(element_bytes(schedule_.products[number]));
    return {panels.begin * width, std::min(panels.end * width, blocking_.products[number].columns)};
  }

  [[nodiscard]] std::byte* row_of(TileId tile, i64 element_bytes, i64 row) const {
    const TileView& view = workspace_.tiles[tile];
    return reinterpret_cast<std::byte*>(view.origin + (row * view.stride * element_bytes));
  }

  [[nodiscard]] std::byte* start_of(TileId tile) const { return workspace_.scratch + blocking_.tiles[tile].offset; }

  /// Makes the tile's memory start at this row, and `column_bytes` into it.
  void aim(TileId tile, i64 element_bytes, i64 row, i64 column_bytes = 0) const {
    const i64 stride = blocking_.tiles[tile].stride;
    const auto start = reinterpret_cast<std::uintptr_t>(start_of(tile));
    workspace_.tiles[tile] = {.origin = start - (row * stride * element_bytes) - column_bytes, .stride = stride};
  }

  void call(RoutineId routine, Range rows, Range columns = {}) const {
    if (routine == kNone) return;
    task_.compiled.routines[routine](&task_.frame, batch_, rows.begin, rows.end, columns.begin, columns.end);
  }

 protected:
  [[nodiscard]] Range group() const { return workspace_.groups[batch_]; }

  /// The rows are spread evenly over the register tiles, so that none is left with too few to fill the pipeline.
  [[nodiscard]] i64 first_row_of(i64 tile) const {
    return first_row_ + (tile * short_tile_) + std::min(tile, tall_tiles_);
  }

  const Task& task_;
  const NestSchedule& schedule_;
  const Blocking& blocking_;
  Workspace& workspace_;
  i64 panel_bytes_;
  i64 chunk_;
  i64 block_;  ///< Counted through the whole batch.
  i64 batch_;
  i64 first_row_;  ///< Of that point of the batch.
  i64 all_tiles_;
  i64 short_tile_;  ///< Its rows; the first `tall_tiles_` have one more.
  i64 tall_tiles_;
  Share tiles_;
  Share streamed_panels_;
  Range rows_;
};

}  // namespace fusile::cpu
