#include "backend/cpu/products/row_block.h"

#include <algorithm>

#include "support/arithmetic.h"

namespace fusile::cpu {
namespace {

/// Each worker does this once in a launch, which also checks the offsets.
void find_groups(const Task& task) {
  const CompiledNest& compiled = task.compiled;
  Workspace& workspace = task.workspace;
  workspace.groups.resize(task.blocking.groups);
  workspace.blocks_so_far.clear();
  workspace.tiles[compiled.schedule.bounds] = {.origin = reinterpret_cast<std::uintptr_t>(workspace.groups.data())};
  i64 blocks = 0;
  for (i64 group = 0; const Range& rows : workspace.groups) {
    compiled.routines[compiled.schedule.find_bounds](&task.frame, group++, 0, 0, 0, 0);
    if (compiled.nest.has_ragged_rows()) blocks += ceil_divide(rows.end - rows.begin, task.blocking.ragged_height);
    workspace.blocks_so_far.push_back(blocks);
  }
}

}  // namespace

std::optional<RowBlock> row_block_of(const Task& task) {
  const Blocking& blocking = task.blocking;
  const i64 block = task.number / blocking.chunks;
  if (blocking.has_batch_inside) {
    return RowBlock{block % blocking.batches, {0, blocking.rows}, blocking.row_blocks, block / blocking.batches};
  }
  if (task.compiled.nest.ragged && task.workspace.groups.empty()) find_groups(task);
  if (!task.compiled.nest.has_ragged_rows()) {
    return RowBlock{block / blocking.row_blocks, {0, blocking.rows}, blocking.row_blocks, block % blocking.row_blocks};
  }
  const std::vector<i64>& so_far = task.workspace.blocks_so_far;
  const i64 group = std::ranges::upper_bound(so_far, block) - so_far.begin();
  if (group == std::ssize(so_far)) return std::nullopt;
  const i64 first = group > 0 ? so_far[group - 1] : 0;
  return RowBlock{group, task.workspace.groups[group], so_far[group] - first, block - first};
}

}  // namespace fusile::cpu
