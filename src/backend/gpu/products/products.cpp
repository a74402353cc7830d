#include "backend/gpu/products/products.h"

#include <algorithm>
#include <set>

#include "backend/gpu/loops.h"
#include "backend/gpu/machine.h"
#include "backend/gpu/products/intrinsics.h"
#include "backend/gpu/products/matvec.h"
#include "nest/shapes/matvec.h"

namespace fusile {
namespace {

// Those that tuning tries.
constexpr int kMostTilings = 12;

/// Products that must be computed together, and the stores that need them.
struct ProductGroup {
  std::set<TermId> products;
  std::vector<int> stores;
};

/// Products that share no store get blocks of their own, as those for Q, K and V can.
std::vector<ProductGroup> group_products(const Task& task, const Stage& stage, const std::vector<int>& stores) {
  if (task.machine.product_intrinsics().multiplies_side_by_side() || find_tile_reductions(task.nest, task.target)) {
    return {{{stage.results.begin(), stage.results.end()}, stores}};
  }
  std::vector<ProductGroup> groups;
  for (const int store : stores) {
    const std::vector<bool> needed = terms_of(task.nest, {.stores = {store}});
    ProductGroup joined{.stores = {store}};
    std::ranges::copy_if(stage.results, std::inserter(joined.products, joined.products.end()),
                         [&](TermId id) { return needed[id]; });
    std::erase_if(groups, [&](const ProductGroup& group) {
      if (std::ranges::find_first_of(group.products, joined.products) == group.products.end()) return false;
      joined.products.insert(group.products.begin(), group.products.end());
      joined.stores.insert(joined.stores.begin(), group.stores.begin(), group.stores.end());
      return true;
    });
    groups.push_back(std::move(joined));
  }
  return groups;
}

void write_in_lockstep(GemmTile& tile, Scope& scope, MainLoop& loop) {
  tile.place(scope, fmt::format("block / {}", tile.shape().split_k));
  for (std::size_t product = 0; product < tile.gemm().products.size(); ++product) {
    scope.code().line("");
    loop.declare_sums(scope, product);
    loop.multiply(scope, product, std::nullopt);
  }
  scope.code().line("");
  loop.finish(scope);
  if (tile.gemm().reductions) {
    tile.write_reductions(scope, {.rows = tile.shape().rows, .barrier = scope.dialect().barrier()});
  }
}

void write_gemm(const Task& task, const Gemm& gemm, const Tiling& tiling, Part& part) {
  const TileShape& shape = tiling.shape;
  GemmTile tile(task, gemm, shape, part);
  const auto& [rows, columns] = tile.sides();
  part.description =
      fmt::format("GEMM of {} rows and {} columns, in tiles of {} x {}{}{}.", to_string(rows.points(task.nest)),
                  to_string(columns.points(task.nest)), shape.rows, shape.columns, part.description,
                  shape.split_k > 1 ? fmt::format(", with split-K over {} blocks", shape.split_k) : "");
  Scope scope = PartScope(task, part).scope;
  part.code.line("{} = block % {};", scope.dialect().constant(DType::Int32, "rank"), shape.split_k);
  tile.write_block(scope, tiling.persistent_blocks > 0, [&] {
    if (const auto* make_loop = std::get_if<Tiling::MakeLoop>(&tiling.loop)) {
      write_in_lockstep(tile, scope, *(*make_loop)(tile));
    } else {
      std::get<Tiling::WriteSpecialized>(tiling.loop)(tile, scope);
    }
  });
}

Schedule schedule_gemm(const Task& task, std::span<const TermId> products, std::span<const int> stores) {
  FUSILE_ASSERT(!task.nest.has_stage(StageKind::Reduce));
  Gemm gemm = plan_gemm(task, products, stores);
  std::vector<Tiling> tilings = task.machine.product_intrinsics().tilings(task, gemm, kMostTilings);
  Tiling& tiling = tilings.at(task.kernel.schedule % tilings.size());

  if (tiling.presums) gemm = gemm.presumming(task.nest);

  Schedule schedule{.part = tiling.part, .cycles = tiling.cycles};
  const Expr tiles = count_tiles(task.nest, gemm, tiling.shape);
  schedule.part.kind = PartKind::Contract;
  schedule.part.blocks =
      tiling.persistent_blocks > 0 ? min(tiles, tiling.persistent_blocks) : tiles * tiling.shape.split_k;
  schedule.part.schedules = static_cast<int>(tilings.size());
  schedule.write = [task, gemm = std::move(gemm), tiling = std::move(tiling)](Part& part) {
    write_gemm(task, gemm, tiling, part);
  };
  return schedule;
}

}  // namespace

std::vector<Schedule> schedule_products(const Task& task, const Stage& stage, const std::vector<int>& stores) {
  std::vector<Schedule> schedules;
  for (const ProductGroup& group : group_products(task, stage, stores)) {
    const std::vector<TermId> products(group.products.begin(), group.products.end());
    std::optional<MatvecPlan> matvec;
    if (is_matvec(task.nest, task.target)) matvec = plan_matvec(task, products);
    schedules.push_back(matvec && !is_faster_in_tiles(task, *matvec)
                            ? schedule_matvec(task, *std::move(matvec), group.stores)
                            : schedule_gemm(task, products, group.stores));
  }
  return schedules;
}

}  // namespace fusile
