#include <algorithm>

#include "backend/cpu/driver.h"
#include "backend/cpu/host.h"
#include "backend/cpu/sort.h"

namespace fusile::cpu {

void run_rows(const Task& task) {
  const Blocking& blocking = task.blocking;
  for (std::size_t tile = 0; tile < blocking.tiles.size(); ++tile) {
    task.workspace.tiles[tile] = {.origin = reinterpret_cast<std::uintptr_t>(task.workspace.scratch) +
                                            blocking.tiles[tile].offset};
  }
  const Share rows(blocking.rows, blocking.row_blocks, task.number / blocking.chunks);
  const Share panels(blocking.panels, blocking.chunks, task.number % blocking.chunks);
  const i64 width = host().panel_width(DType::Float32);
  const Routine pass = task.compiled.routines[task.compiled.schedule.steps.front().pass];
  pass(&task.frame, 0, rows.begin, rows.end, panels.begin * width, std::min(panels.end * width, blocking.columns));
  if (blocking.sorted_keys == 0) return;
  auto* keys = static_cast<std::byte*>(task.frame.buffers[task.compiled.nest.stores.front().tensor]);
  for (i64 row = rows.begin; row < rows.end; ++row) {
    replace_with_order(keys + (row * blocking.sorted_keys * sizeof(i64)), blocking.sorted_keys, task.workspace.scratch);
  }
}

}  // namespace fusile::cpu
