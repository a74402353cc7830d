// One side of a tile: its rows, its columns, or a step of its depth.
#pragma once

#include <string>
#include <vector>

#include "backend/gpu/task.h"

namespace fusile {

/// Some axes, flattened, and the stretch of them that a tile covers.
struct Side {
  /// The outermost first.
  std::vector<int> axes;
  int size = 0;
  /// The variable that holds the first point, a multiple of `size` but in a ragged batch.
  std::string first;
  /// If not empty, variables: the points before `begin`, and those from `end` on, are another block's.
  std::string begin;
  std::string end;
  /// If not empty, where tile number zero begins.
  std::string origin;

  [[nodiscard]] Expr points(const Nest& nest) const;
  /// Declares `first`, for tile number `tile`.
  void declare_first(Scope& scope, std::string_view tile) const;

  enum class Beyond : std::uint8_t { Clamp, Flag };
  struct Entry {
    Expr index;
    /// With `Flag`: the condition under which `index` is not to be used. Empty if that never happens.
    std::string is_beyond;
  };
  /// Declares the index of the vector of `width` points that lies `within` the tile.
  Entry enter(Scope& scope, ScheduleIndex id, std::string_view within, int width, Beyond beyond) const;
};

/// Moves to the row `line` of a tile, and returns the index of its vector `vector`, or of the nearest that exists.
Expr enter_clamped(Scope& scope, const Side& rows, const Side& columns, int width);

/// Writes `body` under the condition that none of the entries is beyond its side.
void write_inside(const Scope& scope, std::initializer_list<Side::Entry> entries, const std::function<void()>& body);

}  // namespace fusile
