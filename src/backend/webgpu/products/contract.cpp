#include <algorithm>

#include "backend/webgpu/products/product.h"
#include "support/dtype.h"

namespace fusile::webgpu {
namespace {

// Those that tuning tries.
constexpr int kMostSchedules = 8;

}  // namespace

Part schedule_contract(const Task& task, std::span<const TermId> products, std::span<const int> stores) {
  const Nest& nest = task.nest;
  const Term& first = nest.terms[products.front()];
  const IndexSet columns = first.free & ~nest.outer();
  Work epilogue{.stores = {stores.begin(), stores.end()}};
  for (const TermId id : products) epilogue.inputs[id] = {"", first.dtype};
  // A tile's lines run the way that the results lie in memory.
  const int innermost = contiguous_axis(task, nest.rows | columns, epilogue);
  const bool along_rows = innermost >= 0 && contains(nest.rows, index_bit(innermost));
  const IndexSet across = along_rows ? columns : nest.rows;
  const IndexSet along = along_rows ? nest.rows : columns;

  ProductShape shape{.batch = task.points(nest.batch),
                     .lines = task.points(across),
                     .width = task.points(along),
                     .room = abilities_of(task).workgroup_bytes / static_cast<i64>(bytes_of(first.dtype, kQuad))};
  for (const TermId id : products) shape.depths.push_back(task.points(nest.terms[id].bound));
  const std::vector<Grid> grids = rank_grids(shape, task.target);
  const int schedules = std::min(kMostSchedules, static_cast<int>(grids.size()));
  const Grid& grid = grids[task.kernel.schedule % schedules];

  Part part{
      .kind = PartKind::Contract,
      .blocks = tiles_of(nest, grid, across, along),
      .description = fmt::format("GEMM of {} x {}, in tiles of {} x {}{}.", to_string(nest.extent(across)),
                                 to_string(nest.extent(along)), grid.height(), grid.width(),
                                 grid.slices() > 1 ? fmt::format(", with split-K over {} slices", grid.slices()) : ""),
      .schedules = schedules};
  PartScope top(task, part);
  const Tile tile = place_tile(top, grid, order_axes(across, innermost), order_axes(along, innermost));
  Results results;
  for (const TermId id : products) {
    part.code.line("");
    results[id] = declare_sums(part.code, tile, fmt::format("sums{}", id), first.dtype);
    write_product(task, part, top.scope, tile, whole_product(task, id, along_rows ? 1 : 0), results[id], shape.room);
  }
  write_epilogue(part, top.scope, tile, results, stores);
  return part;
}

}  // namespace fusile::webgpu
