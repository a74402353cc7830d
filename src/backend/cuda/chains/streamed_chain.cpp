// A backward pass of FlashAttention. The left operands of the scores stay in shared memory, and the right operands of
// all products stream through it.
#include "backend/cuda/chains/streamed_chain.h"

#include <algorithm>
#include <array>

#include "backend/cuda/chains/key_range.h"
#include "backend/cuda/chains/register_sums.h"
#include "backend/cuda/chains/row_product.h"
#include "backend/cuda/dialect.h"

namespace fusile::cuda {
namespace {

struct Tiling {
  int warps;
  int keys;
};

// The fastest first, where the registers suffice.
constexpr std::array<Tiling, 5> kTilings{{{4, 64}, {4, 32}, {8, 64}, {8, 32}, {4, 16}}};
constexpr int kMostStreamedStages = 3;

struct Factor {
  TermId product = kNoTerm;
  /// Of a score its depth, and of a P·V product its columns.
  Side head;
  std::optional<Operand> left;
  Operand right;
  /// The earlier factor whose tile has the same elements in the same places, as the keys have for both of their uses.
  std::optional<std::size_t> twin;
  int width = 2;

  [[nodiscard]] bool is_pv() const { return !left; }
  [[nodiscard]] int right_bytes(int keys) const {
    return twin ? 0 : is_pv() ? right.tile_bytes(head.size, keys) : right.tile_bytes(keys, head.size);
  }
};

struct Plan {
  Tiling tiling;
  int left_bytes = 0;
  int stage_bytes = 0;
  int stages = 2;
  int resident_blocks = 0;

  [[nodiscard]] int threads() const { return tiling.warps * kWarpThreads; }
  [[nodiscard]] int rows() const { return tiling.warps * kWarpRows; }
};

class StreamWriter {
 public:
  StreamWriter(const Task& task, const StreamedChain& chain, Part& part)
      : task_(task), nest_(task.nest), chain_(chain), part_(part), code_(part.code), outlets_(task) {
    keys_ = {ids_in(chain.keys), 0, "first_key"};
    // A P·V product's tile has zeros past the last key, so it also serves a score.
    for (const TermId id : chain.pv_products) add_pv(id);
    for (const TermId id : chain.scores) add_score(id);
    std::vector<Plan> plans;
    for (const Tiling tiling : kTilings) {
      if (const Plan plan = plan_for(tiling); plan.resident_blocks > 0) plans.push_back(plan);
    }
    FUSILE_ASSERT(!plans.empty());
    part.schedules = static_cast<int>(plans.size());
    plan_ = plans[task.kernel.schedule % part.schedules];
    part.threads = plan_.threads();
    part.resident_blocks = plan_.resident_blocks;
    part.shared_bytes = plan_.left_bytes + (plan_.stages * plan_.stage_bytes);
    rows_ = {outlets_.rows(), plan_.rows(), "first_row"};
    keys_.size = plan_.tiling.keys;
  }

  void write() {
    const Expr batch = nest_.extent(nest_.batch);
    const Expr row_tiles = ceil_div(rows_.points(nest_), rows_.size);
    part_.blocks = batch * row_tiles;
    Scope scope(nest_, dialect(), code_);
    code_.comment(fmt::format("{} GEMMs on {} rows by {} keys, in tiles of {} x {}.", factors_.size(),
                              to_string(rows_.points(nest_)), to_string(keys_.points(nest_)), rows_.size, keys_.size));
    code_.line("const u32 row_tiles = {};", scope.index(row_tiles, DType::Int32));
    code_.line("const i32 batch_index = block / row_tiles;");
    scope.bind(ids_in(nest_.batch), scope.adopt_index(Batch, batch, {"batch_index"}));
    // Under a causal mask the rows at either end may take longest, so the middle ones come last.
    code_.line("const u32 turn = block % row_tiles;");
    rows_.declare_first(scope, "turn % 2 == 0 ? turn / 2 : row_tiles - 1 - turn / 2");
    code_.line("const i32 warp_row = thread / kWarpThreads * {};", kWarpRows);

    declare_tiles(scope);
    const std::string last_stage =
        fmt::format("tile_pointer<TileRange>(tile_memory_address() + {})", part_.shared_bytes - plan_.stage_bytes);
    write_key_range(task_, scope, find_key_masks(nest_, chain_), {rows_, keys_, plan_.threads(), 1, last_stage});
    write_fill_stage(scope);
    write_use(scope);
    const bool uses_wgmma = std::ranges::any_of(
        factors_, [&](const Factor& factor) { return product_of(factor).uses_wgmma(task_.target); });
    code_.line("stream_tiles<{}, {}>(range, fill, use);", plan_.stages, uses_wgmma);
    outlets_.write(scope, rows_);
  }

 private:
  void add_pv(TermId id) {
    const Term& product = nest_.terms[id];
    const Side head = outlets_.side_of(product.free & ~nest_.outer());
    factors_.push_back({.product = id,
                        .head = head,
                        .right = plan_operand(task_, product, 1, head.axes, keys_.axes, Transfer::CpAsync),
                        .width = outlets_.choose_width(id)});
  }

  void add_score(TermId id) {
    const Term& product = nest_.terms[id];
    const Side head{depth_order(task_, product), padded_side(nest_.extent(product.bound)), "0"};
    Factor score{.product = id,
                 .head = head,
                 .left = plan_operand(task_, product, 0, outlets_.rows(), head.axes, Transfer::CpAsync),
                 .right = plan_operand(task_, product, 1, keys_.axes, head.axes, Transfer::CpAsync)};
    for (std::size_t pv = 0; pv < chain_.pv_products.size(); ++pv) {
      if (have_same_tile(factors_[pv], score)) score.twin = pv;
    }
    factors_.push_back(std::move(score));
  }

  [[nodiscard]] bool have_same_tile(const Factor& pv, const Factor& score) const {
    const auto is_plain = [&](const Factor& factor) {
      const Term& load = nest_.terms[factor.right.term];
      return factor.right.transfer == Transfer::CpAsync && factor.right.along_depth != factor.is_pv() &&
             load.operands.empty() && factor.head.points(nest_) == pv.head.size;
    };
    const auto place_of = [&](const Factor& factor) {
      const Term& load = nest_.terms[factor.right.term];
      const Expr along_head = Expr::index(Depth, factor.head.size);
      return std::pair(load.tensor, substitute(load.index, point_at(nest_, factor.head.axes, along_head)));
    };
    return is_plain(pv) && is_plain(score) && place_of(pv) == place_of(score);
  }

  [[nodiscard]] Plan plan_for(Tiling tiling) const {
    Plan plan{tiling};
    int registers = 0;
    for (const Factor& factor : factors_) {
      plan.left_bytes += factor.left ? factor.left->tile_bytes(plan.rows(), factor.head.size) : 0;
      plan.stage_bytes += factor.right_bytes(tiling.keys);
      // Weights are packed in pairs as they are made.
      registers += factor.is_pv() ? (factor.head.size / 2) + (tiling.keys / 4) : tiling.keys / 2;
    }
    const Occupancy occupancy =
        occupancy_of(task_.target, {plan.threads(), registers, plan.left_bytes, plan.stage_bytes}, kMostStreamedStages);
    plan.resident_blocks = occupancy.blocks;
    plan.stages = occupancy.stages;
    return plan;
  }

  [[nodiscard]] RowProduct product_of(const Factor& factor) const {
    return {factor.left ? &*factor.left : nullptr, &factor.right, factor.is_pv() ? factor.head.size : keys_.size, true};
  }

  /// The outer side and the depth of its right operand.
  [[nodiscard]] std::pair<Side, Side> sides_of(const Factor& factor) const {
    return factor.is_pv() ? std::pair(factor.head, keys_) : std::pair(keys_, factor.head);
  }

  void declare_tiles(const Scope& scope) const {
    int left_offset = 0;
    std::vector right_offsets{plan_.left_bytes};
    for (const Factor& factor : factors_) {
      const auto [outer, depth] = sides_of(factor);
      product_of(factor).declare(code_, fmt::format("product{}", factor.product), task_.target);
      code_.line("const auto right{} = [](u32 stage) {{ return {}{{tile_memory_address() + {} + stage * {}}}; }};",
                 factor.product, factor.right.tile_type(outer.size, depth.size),
                 factor.twin ? right_offsets[*factor.twin] : right_offsets.back(), plan_.stage_bytes);
      right_offsets.push_back(right_offsets.back() + factor.right_bytes(keys_.size));
      if (!factor.left) {
        code_.line("Fragments<1, 1, {}, {}> {}{{}};", factor.head.size, factor.width, sums_name(factor.product));
        continue;
      }
      code_.line("const {} {}{{tile_memory_address() + {}}};", factor.left->tile_type(rows_.size, factor.head.size),
                 left_name(factor.product), left_offset);
      left_offset += factor.left->tile_bytes(rows_.size, factor.head.size);
      write_fill(scope, *factor.left, rows_, factor.head, left_name(factor.product), plan_.threads(), "thread");
    }
  }

  void write_fill_stage(Scope scope) const {
    code_.open("const auto fill = [&](u32 stage, i32 tile)");
    keys_.declare_first(scope, "tile");
    for (const Factor& factor : factors_) {
      if (factor.twin) continue;
      const auto [outer, depth] = sides_of(factor);
      write_fill(scope, factor.right, outer, depth, fmt::format("right{}(stage)", factor.product), plan_.threads(),
                 "thread");
    }
    code_.close(";");
  }

  void write_use(Scope scope) const {
    code_.open("const auto use = [&](u32 stage, i32 tile)");
    keys_.declare_first(scope, "tile");
    for (const TermId id : chain_.scores) {
      code_.line("Fragments<1, 1, {}, 2> {}{{}};", keys_.size, sums_name(id));
      code_.line("product{0}.add_tile({1}.sums[0], {2}, warp_row, right{0}(stage), 0);", id, sums_name(id),
                 left_name(id));
    }
    write_left_fragments(scope, chain_.pv_products, rows_, keys_);
    for (const TermId id : chain_.pv_products) {
      code_.line("product{0}.add_fragments({1}.sums[0], {2}, right{0}(stage), 0);", id, sums_name(id), left_name(id));
    }
    code_.close(";");
  }

  const Task& task_;
  const Nest& nest_;
  const StreamedChain& chain_;
  Part& part_;
  Code& code_;
  Outlets outlets_;
  /// The P·V products, and then the scores.
  std::vector<Factor> factors_;
  Plan plan_{};
  Side rows_;
  Side keys_;
};

}  // namespace

Part schedule_streamed_chain(const Task& task, const StreamedChain& chain) {
  Part part{.kind = PartKind::Chain, .headers = {"fragments.cuh", "key_range.cuh", "row_products.cuh"}};
  StreamWriter(task, chain, part).write();
  return part;
}

}  // namespace fusile::cuda
