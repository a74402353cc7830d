// What the schedules of all GPUs start from.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>

#include "backend/gpu/scope.h"
#include "nest/kernel.h"
#include "target/target.h"

namespace fusile {

/// The widest access of one thread.
inline constexpr int kVectorBytes = 16;

/// The ids of the indices that schedules introduce.
enum ScheduleIndex : int { Block = kMaxVariables, Thread, Batch, Row, Column, Depth, Lane, InTile };
static_assert(InTile < kMaxIndices);

class Machine;

/// What a schedule is given.
struct Task {
  const Nest& nest;
  const Kernel& kernel;
  const Target& target;
  std::span<const i64> typical_sizes;
  const Machine& machine;
  /// The blocks in a cluster, if the parts of the kernel have to agree on it.
  std::optional<int> cluster;
  /// The threads of a map's block, if the other parts of the kernel have so few that more would crowd them.
  std::optional<int> threads;

  /// As a double, because it is only compared, and products of it must not overflow.
  [[nodiscard]] double typical(const Expr& size) const { return static_cast<double>(evaluate(size, typical_sizes)); }
  [[nodiscard]] double points(IndexSet axes) const {
    double count = 1;
    for (const int axis : ids_in(axes)) count *= typical(nest.variables[axis].extent);
    return count;
  }
};

/// The store of a nest that scans or sorts, the axes along its rows, their number and their length.
inline std::tuple<const Store&, IndexSet, Expr, Expr> whole_rows(const Nest& nest) {
  const IndexSet along = nest.stores.front().axes & ~nest.rows;
  return {nest.stores.front(), along, nest.extent(nest.rows), nest.extent(along)};
}

}  // namespace fusile
