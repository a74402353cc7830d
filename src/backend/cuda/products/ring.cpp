// The main loop for GEMMs without wgmma: those of float32 and float64, and on other GPUs all. It is in device/tile.cuh.
// What varies is written here: the functions that read the operands, and the way of the sums to the epilogue.
#include <algorithm>
#include <array>

#include "backend/cuda/dialect.h"
#include "backend/cuda/products/intrinsics.h"
#include "backend/cuda/products/ring_plan.h"
#include "nest/operands.h"

namespace fusile::cuda {
namespace {

// Of `cp.async`.
constexpr int kLeastCopiedBytes = 4;

/// Here a copy may be narrower than a unit.
Operand plan_staged_operand(const Task& task, const Gemm& gemm, std::size_t number, int side) {
  const Term& product = task.nest.terms[gemm.products[number]];
  Operand operand = plan_operand(task, product, side, gemm.axes[side], gemm.depths[number], Transfer::CpAsync);
  const bool is_copy =
      is_copied(task.nest, product, side) && task.nest.terms[operand.term].tensor != gemm.buffer_on_chip &&
      bytes_of(operand.dtype, operand.walk.width) >= kLeastCopiedBytes &&
      std::ranges::count(vector_loads(task.nest, operand.walk, reading(operand.term, operand.dtype)), operand.term) !=
          0;
  operand.transfer = is_copy ? Transfer::CpAsync : Transfer::Compute;
  return operand;
}

std::vector<TiledProduct> plan_tiled_products(const Task& task, const Gemm& gemm) {
  std::vector<TiledProduct> products;
  products.reserve(gemm.products.size());
  for (std::size_t n = 0; n < gemm.products.size(); ++n) {
    const Term& term = task.nest.terms[gemm.products[n]];
    products.push_back({.term = gemm.products[n],
                        .depth = gemm.depths[n],
                        .operands = {plan_staged_operand(task, gemm, n, 0), plan_staged_operand(task, gemm, n, 1)},
                        .uses_tensor_cores = term.tf32 || is_half(term.operand_dtype) || multiplies_bytes(term) ||
                                             term.dtype == DType::Float64});
  }
  return products;
}

class RingLoop final : public MainLoop {
 public:
  RingLoop(GemmTile& tile, const RingPlan& plan)
      : tile_(tile), plan_(plan), code_(tile.part().code), products_(plan_tiled_products(tile.task(), tile.gemm())) {
    code_.line("using Warps = WarpGrid<{}, {}, {}, {}>;", plan.warp_rows, plan.warp_columns, plan.down, plan.across);
  }

  void declare_sums(const Scope& /*scope*/, std::size_t number) override {
    const TiledProduct& product = products_[number];
    for (int side = 0; side < 2; ++side) {
      const Operand& operand = product.operands[side];
      code_.line("using {}{} = Operand<{}, {}, {}, {}, {}, {}>;", side == 0 ? "Left" : "Right", product.term,
                 dialect().type(operand.dtype), tile_.sides()[side].size, depth_of(product).size, operand.along_depth,
                 operand.walk.width, operand.transfer == Transfer::CpAsync);
    }
    code_.line("{1}<Warps, Left{0}::Staged, Right{0}::Staged> sums{0};", product.term,
               product.uses_tensor_cores ? "MmaSums" : "FmaSums");
  }

  void multiply(const Scope& scope, std::size_t number, const std::optional<Slab>& slab) override {
    const TiledProduct& product = products_[number];
    const Side depth = depth_of(product);
    const DType type = index_type(depth.points(scope.nest()));
    Scope block = scope;
    code_.open_block();
    for (int side = 0; side < 2; ++side) {
      code_.open("const auto read_{} = [&](i32 line, i32 vector, {})", side == 0 ? "left" : "right",
                 dialect().variable(type, "step"));
      Scope inside = block;
      depth.declare_first(inside, "step");
      write_read(inside, product.operands[side], tile_.sides()[side], depth);
      code_.close(";");
    }
    const Expr steps = ceil_div(depth.points(scope.nest()), depth.size);
    std::array range = tile_.share_of(tile_.steps(block, depth, type));
    if (slab) {
      const Expr first = floor_div(slab->first, depth.size);
      range = {block.index(first, type), block.index(min(first + (slab->length / depth.size), steps), type)};
    }
    code_.line("multiply<Left{0}, Right{0}, {1}>(sums{0}, {2}({3}), {2}({4}), read_left, read_right);", product.term,
               plan_.slots, dialect().type(type), range[0], range[1]);
    code_.close();
  }

  /// The sums go through shared memory, where those of all layers and blocks meet.
  void finish(const Scope& scope) override {
    const bool along_rows = tile_.shape().along_rows;
    std::map<TermId, Work::Lanes> totals;
    for (const TiledProduct& product : products_) {
      const DType dtype = scope.nest().terms[product.term].dtype;
      code_.line("const Tile<{}, {}, {}, Along::{}> product{}{{{}}};", dialect().type(dtype), plan_.rows(),
                 plan_.columns(), along_rows ? "Rows" : "Columns", product.term, totals.size() * plan_.result_bytes);
      code_.line("sums{0}.write(product{0});", product.term);
      totals[product.term] = {fmt::format("total{}", product.term), dtype};
    }
    code_.line("meet<{}>();", plan_.split_k);

    const Walk walk = tile_.plan_pieces(kVectorBytes);
    const int line_vectors = tile_.along().size / walk.width;
    const auto [first, last] = tile_.share_of(std::to_string(line_vectors * tile_.across().size));
    tile_.begin_epilogue(scope, walk);
    code_.line("#pragma unroll 4");
    code_.open("for (i32 n = {} + thread; n < {}; n += {})", first, last, kBlockThreads);
    code_.line("const i32 line = u32(n) / {};", line_vectors);
    code_.line("const i32 vector = u32(n) % {};", line_vectors);
    tile_.write_piece(scope, totals, [&](Scope& /*inside*/) {
      const std::string within = fmt::format("vector * {}", walk.width);
      for (const auto& [id, lanes] : totals) {
        code_.line("const auto {} = total<{}, Warps::kLayers, {}>(product{}, {});", lanes.name, walk.width,
                   plan_.split_k, id, along_rows ? within + ", line" : "line, " + within);
      }
    });
    code_.close();
    if (plan_.split_k > 1)
      code_.line("meet<{}>();  // The others may still be reading this block's sums.", plan_.split_k);
  }

 private:
  [[nodiscard]] Side depth_of(const TiledProduct& product) const {
    return tile_.depth(product.depth, plan_.step_bytes / product.element_bytes());
  }

  GemmTile& tile_;
  RingPlan plan_;
  Code& code_;
  std::vector<TiledProduct> products_;
};

std::vector<Tiling> as_ring_tilings(std::span<const RingPlan> plans, std::size_t products, bool along_rows) {
  std::vector<Tiling> tilings;
  tilings.reserve(plans.size());
  for (const RingPlan& plan : plans) {
    tilings.push_back(
        {.shape = {.rows = plan.rows(),
                   .columns = plan.columns(),
                   .split_k = plan.split_k,
                   .along_rows = along_rows,
                   .staging_offset = static_cast<int>(products) * plan.result_bytes},
         .part = {.shared_bytes = plan.shared_bytes,
                  .cluster = plan.split_k,
                  .resident_blocks = plan.resident_blocks,
                  .headers = {"fma.cuh", "mma.cuh"}},
         .cycles = plan.cycles,
         .loop = Tiling::MakeLoop([plan](GemmTile& tile) { return std::make_unique<RingLoop>(tile, plan); })});
  }
  return tilings;
}

}  // namespace

std::vector<Tiling> ring_tilings(const Task& task, const Gemm& gemm, int most) {
  std::vector<RingPlan> plans = rank_ring_plans(task, gemm, plan_tiled_products(task, gemm));
  if (std::ssize(plans) > most) plans.resize(most);
  return as_ring_tilings(plans, gemm.products.size(), gemm.along_rows);
}

std::vector<Tiling> ring_tilings_beside_rows(const Task& task, std::span<const TermId> products) {
  return as_ring_tilings(ring_plans_beside_rows(task, products), products.size(), false);
}

}  // namespace fusile::cuda
