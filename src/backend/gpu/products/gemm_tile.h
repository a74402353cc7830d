// The tile of a GEMM that a block is at: where it lies, and what becomes of its sums.
#pragma once

#include <array>
#include <functional>
#include <optional>

#include "backend/gpu/part.h"
#include "backend/gpu/products/gemm.h"
#include "backend/gpu/products/side.h"
#include "backend/gpu/ragged_tiles.h"

namespace fusile {

struct TileShape {
  int rows = 0;
  int columns = 0;
  /// The blocks of a cluster that share a tile's depth. In the code, `rank` says which this is.
  int split_k = 1;
  /// A piece is some neighbouring points along a line. Lines run along the columns, or else along the rows.
  bool along_rows = false;
  /// Whether tiles 2n and 2n + 1 must have the same rows. Otherwise, if there is an even number of row tiles, they have
  /// the same columns.
  bool pairs_share_rows = false;
  /// The tiles that a block finishes at a time, and where in shared memory their `Gemm::staged_bytes` begin.
  int staged_tiles = 1;
  int staging_offset = 0;
};

/// In a ragged batch, at most.
Expr count_tiles(const Nest& nest, const Gemm& gemm, const TileShape& shape);

/// Does `work` for the piece `vector` of the line `line`, unless that lies outside. `sides` are the one across the
/// lines and the one along them. Once the line is known, `prepare` may declare the inputs and give further terms.
void write_piece(Scope scope, const std::array<Side, 2>& sides, const Walk& walk, const Work& work,
                 const std::function<void(Scope&)>& prepare = nullptr);

class GemmTile {
 public:
  GemmTile(const Task& task, const Gemm& gemm, const TileShape& shape, Part& part);

  [[nodiscard]] const Task& task() const { return task_; }
  [[nodiscard]] const Gemm& gemm() const { return gemm_; }
  [[nodiscard]] const TileShape& shape() const { return shape_; }
  [[nodiscard]] Part& part() const { return part_; }

  /// The rows and the columns.
  [[nodiscard]] const std::array<Side, 2>& sides() const { return sides_; }
  [[nodiscard]] const Side& across() const { return sides_[shape_.along_rows ? 1 : 0]; }
  [[nodiscard]] const Side& along() const { return sides_[shape_.along_rows ? 0 : 1]; }

  /// Writes `body`, all that a block does, after what a ragged batch needs first. Unless the block is persistent, and
  /// takes tiles in ascending order, it has just the tile `block / split_k`.
  void write_block(Scope& scope, bool is_persistent, const std::function<void()>& body);
  /// The number of tiles, for a persistent block.
  [[nodiscard]] std::string count(Scope& scope) const;
  /// Moves to the tile with this number, an int32: binds the batch, and declares where the sides begin.
  /// It takes the indices Batch, Row and Column.
  void place(Scope& scope, const std::string& overall) const;
  /// Where a side begins, in the scope that `place` has moved.
  [[nodiscard]] Expr first(int side) const;

  /// From now on, only the rows from the variable `begin` up to `end` are finished. Lines must run along the columns.
  void limit_rows(const std::string& begin, const std::string& end);

  /// A product's depth in steps of this length, and their number for the tile that `place` has moved to.
  [[nodiscard]] Side depth(std::vector<int> axes, int step) const;
  [[nodiscard]] std::string steps(Scope& scope, const Side& depth, DType type) const;
  /// The first of `steps` that the block takes, and the one past its last.
  [[nodiscard]] std::array<std::string, 2> share_of(const std::string& steps) const;

  /// The walk along the lines that suits the epilogue, in pieces of up to `most` points.
  [[nodiscard]] Walk plan_pieces(int most) const;
  /// Comes before the pieces. `copy` is below `TileShape::staged_tiles`.
  void begin_epilogue(const Scope& scope, const Walk& walk, std::string copy = "0");
  /// As the free function, for the epilogue with these inputs.
  void write_piece(const Scope& scope, std::map<TermId, Work::Lanes> inputs,
                   const std::function<void(Scope&)>& prepare = nullptr) const;

  /// With `Gemm::presums`: where the main loop leaves the sum of the rows around `row`, for an output of the epilogue.
  [[nodiscard]] std::string presum(TermId summand, std::string_view row, std::string_view column) const;

  /// Threads that have finished the pieces of some of the tile's rows.
  struct Finishers {
    /// Counts them from zero.
    std::string thread = "thread";
    int threads = kBlockThreads;
    std::string first_row = "0";
    int rows = 0;
    /// The statement at which they meet.
    std::string barrier;
  };
  /// Comes after the pieces, in a GEMM that has reductions.
  void write_reductions(Scope scope, const Finishers& finishers) const;

 private:
  void declare_depth(Scope& scope) const;
  [[nodiscard]] std::string staged_piece(std::string_view line, std::string_view vector) const;
  void write_reduction(Scope& scope, TermId id, const std::array<std::string, 2>& corner) const;

  const Task& task_;
  const Gemm& gemm_;
  TileShape shape_;
  Part& part_;
  std::array<Side, 2> sides_;
  /// Along the batch, the rows and the columns.
  std::array<Expr, 3> counts_;
  std::optional<RaggedTiles> ragged_;
  /// In a ragged batch: the block's only tile, or else the variable that counts all.
  std::optional<TileInGroup> only_tile_;
  std::string count_;
  Walk walk_;
  /// The array that holds the operand of the reductions, and which tile of it.
  std::string staged_;
  std::string copy_;
};

}  // namespace fusile
