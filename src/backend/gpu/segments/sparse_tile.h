// Combines the entries of sparse rows into a tile in shared memory.
//
// Rows may be of any length, so work is dealt out by entries and not by rows. Each block takes the rows that hold its
// share of the entries. Within a tile, each team of threads streams an equal run of entries, whatever rows those belong
// to, and a row that spans several teams is joined in their order. Nothing is atomic, so each run gives the same bits.
#pragma once

#include "backend/gpu/products/side.h"
#include "backend/gpu/shared_array.h"
#include "backend/gpu/walk.h"

namespace fusile {

/// Writing a row, and its part of a product, take as long as reading this many entries.
inline constexpr int kRowWeight = 2;

struct SparseTilePlan {
  TermId segment = kNoTerm;
  /// The tile has a power of two of the rows, and a slab of their columns, the features.
  Side rows;
  Side features;
  /// Through the features. A team has a thread for each vector of the slab.
  Walk walk;
  /// The entries that a team has on their way.
  int in_flight = 2;

  [[nodiscard]] int vectors() const { return features.size / walk.width; }
  [[nodiscard]] int teams() const { return kBlockThreads / vectors(); }
  [[nodiscard]] int shared_bytes(const Task& task) const;
};

/// Its code finds the tile in `rows.first` and `features.first`, and the block's rows in `rows.begin` and `rows.end`.
class SparseTile {
 public:
  /// Declares its shared memory.
  SparseTile(const Scope& scope, Part& part, const SparseTilePlan& plan);

  /// Declares `rows.begin` and `rows.end`, for share number `share`.
  void declare_share(Scope scope, const Expr& share, const Expr& shares) const;
  /// Declares `first_line` and `last_line`, the block's rows within the tile, and finds their entries.
  void locate(Scope scope) const;
  /// Sets those lines to the combination of their entries. It has a barrier at either end.
  void fill(const Scope& scope) const;

  /// By line and vector.
  [[nodiscard]] const Shared& totals() const { return totals_; }

 private:
  /// Operand 1 or 2 of the segment, at the row with this number.
  [[nodiscard]] std::string bound_of(Scope scope, const std::string& row, int operand) const;
  void write_run(const Scope& scope) const;
  void write_entries(const Scope& scope) const;
  void write_join(const Scope& scope) const;
  void add_into_total(const Scope& scope, const std::string& lanes) const;
  [[nodiscard]] std::string place_of(std::string_view line) const;

  const SparseTilePlan& plan_;
  const Term& segment_;
  Code& code_;
  Expr rows_;
  Expr entries_;
  ValueType lanes_;
  /// After the tile's lines comes one for each team: what it has of a row that an earlier team has begun.
  Shared totals_;
  /// By line, and for the end of the last.
  Shared bounds_;
  /// By team: the line of that row, or -1.
  Shared carried_;
};

}  // namespace fusile
