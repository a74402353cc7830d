#include "backend/cpu/driver.h"

namespace fusile::cpu {

void run_task(const CompiledNest& compiled, const Blocking& blocking, Frame frame, Workspace& workspace, i64 number) {
  if (workspace.nest != &compiled) {
    workspace.nest = &compiled;
    workspace.prepared_rows = -1;
    workspace.packed_columns = -1;
    workspace.groups.clear();
  }
  frame.tiles = workspace.tiles;
  const Task task{compiled, blocking, frame, workspace, number};
  if (compiled.schedule.products.empty()) {
    run_rows(task);
  } else if (compiled.schedule.products.front().winograd.side != 0) {
    run_winograd(task);
  } else {
    run_products(task);
  }
}

}  // namespace fusile::cpu
