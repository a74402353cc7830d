// What the schedules of all GPUs start from.
#pragma once

#include <cstdint>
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

/// What a schedule is given.
struct NestTask {
  const Nest& nest;
  const Kernel& kernel;
  const Target& target;
  std::span<const i64> typical_sizes;

  /// As a double, because it is only compared, and products of it must not overflow.
  [[nodiscard]] double typical(const Expr& size) const { return static_cast<double>(evaluate(size, typical_sizes)); }
  [[nodiscard]] double points(IndexSet axes) const {
    double count = 1;
    for (const int axis : ids_in(axes)) count *= typical(nest.variables[axis].extent);
    return count;
  }
};

/// Of the code for a range of a launch's blocks. The later kinds run longer.
enum class PartKind : std::uint8_t { Map, Reduce, Fft, Contract, Chain, Segment };

/// The top scope of a part's code.
template <typename Part, const Dialect& (*Language)()>
struct TopScope {
  TopScope(const Nest& nest, Part& part)
      : scope(nest, Language(), part.code),
        block(scope.adopt_index(Block, part.blocks, {"block"})),
        thread(scope.adopt_index(Thread, part.threads, {"thread"})) {}

  Scope scope;
  Expr block;
  Expr thread;
};

/// The store of a nest that scans or sorts, the axes along its rows, their number and their length.
inline std::tuple<const Store&, IndexSet, Expr, Expr> whole_rows(const Nest& nest) {
  const IndexSet along = nest.stores.front().axes & ~nest.rows;
  return {nest.stores.front(), along, nest.extent(nest.rows), nest.extent(along)};
}

/// For a profiler. `kind` is the last among the kernel's parts.
std::string kernel_name(const Kernel& kernel, PartKind kind);

}  // namespace fusile
