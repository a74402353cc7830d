// Deals out the rows of a ragged batch in tiles. No tile spans two groups, and the tiles of a group follow each other.
#pragma once

#include <string>

#include "backend/gpu/part.h"

namespace fusile {

/// A tile's place in its group, as int32 variables, but for the rows, which have the type of their index.
struct TileInGroup {
  /// The group's rows.
  std::string begin;
  std::string end;
  std::string row_tiles;
  /// Among the group's tiles.
  std::string number;
};

class RaggedTiles {
 public:
  /// Each `height` rows have `across` tiles.
  RaggedTiles(const Task& task, int height, Expr across);

  /// Waits for the bounds, and has the part's first block check them all. It comes before the rest.
  void write_check(const Scope& scope, const Part& part) const;

  /// For any number, with `most_ragged_tiles` down, by bisection. Binds the batch, with the index Batch. Each group may
  /// have some numbers too many, for which `exists` does not hold.
  TileInGroup find(Scope& scope, const std::string& number) const;
  [[nodiscard]] std::string exists(Scope& scope, const TileInGroup& tile) const;

  // Persistent blocks would wait for those that meet no such gaps, so they number only the tiles that exist.

  /// Declares a cursor for `advance`, and returns the number of tiles. Whole subgroups must come here.
  std::string write_count(const Scope& scope) const;
  /// As `find`. A thread's numbers must ascend.
  TileInGroup advance(Scope& scope, const std::string& number) const;

 private:
  TileInGroup enter(Scope& scope, const std::string& group) const;
  [[nodiscard]] std::string tiles_of(Scope& scope, const TileInGroup& group) const;
  [[nodiscard]] std::string first_number(Scope& scope, const std::string& group, const std::string& begin) const;

  const Task& task_;
  int height_;
  Expr across_;
  Expr groups_;
  DType row_type_;
};

/// How many tiles of `height` rows the whole batch has if it has `rows`: in a ragged one, if they fall at random.
double typical_row_tiles(const Task& task, double rows, int height);

}  // namespace fusile
