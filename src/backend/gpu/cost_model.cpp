#include "backend/gpu/cost_model.h"

#include <algorithm>
#include <cmath>
#include <map>

#include "backend/gpu/scheduler.h"
#include "backend/gpu/sketch.h"
#include "nest/constant_operands.h"
#include "nest/operands.h"
#include "nest/quantized_weights.h"
#include "nest/row_occupancy.h"
#include "nest/segments.h"
#include "nest/shapes/matvec.h"
#include "nest/stages.h"
#include "nest/traffic.h"
#include "nest/transforms.h"
#include "nest/visible_keys.h"

namespace fusile {
namespace {

// A block of fewer rows than this many register tiles cannot hide reading the right operand.
constexpr double kFewestTilesPerBlock = 4;

// Starting on a new run of the left operand takes as long as this many steps of the depth.
constexpr double kStepsPerRun = 2;

// On a GPU, each tile of a product reads its operands anew.
constexpr double kPricedTileSide = 128;
// An operand that takes arithmetic cannot be copied to the matrix units ahead of time. A few threads work on it, the
// product runs slower beside them, and with few tiles nothing hides the wait for each element of the depth.
constexpr double kCostOfComputedOperand = 3;
constexpr double kSlowdownByComputedOperand = 0.3;
constexpr double kWaitForComputedDepthUs = 0.003;
// Even a copied one is walked in steps, which a small product notices.
constexpr double kWaitForDepthUs = 0.0007;

double element_bytes(DType dtype) { return static_cast<double>(bytes_of(dtype)); }

class NestCost {
 public:
  NestCost(const Nest& nest, TensorTable tensors, const Setting& setting)
      : nest_(nest), tensors_(tensors), setting_(setting), target_(setting.target) {}

  /// Without the launch and the bytes that any schedule must move.
  Estimate run() {
    const auto streamed = streamed_stage(nest_);
    const bool has_products = nest_.count(TermKind::Contract) > 0;
    const bool needs_whole_rows = std::ranges::any_of(nest_.stages, [&](const Stage& stage) {
      return stage.kind == StageKind::Contract && (!streamed || &stage != &nest_.stages[*streamed]);
    });
    // Workers that share rows, and divide the columns, each prepare those rows again.
    const double row_tasks = points(nest_.batch) * std::ceil(points(nest_.rows) / block_rows_at_least());
    const bool shares_rows = has_products && !needs_whole_rows && nest_.count(TermKind::Segment) == 0;
    const double repeats = shares_rows ? std::max(1.0, target_.workers / row_tasks) : 1;

    for (const TermId id : column_terms(nest_)) {
      const IndexSet axes = nest_.terms[id].free;
      add_operand(id, axes | nest_.batch, axes & ~nest_.batch, std::vector<bool>(nest_.terms.size()), 1);
    }
    for (std::size_t position = 0; position < nest_.stages.size(); ++position) {
      const Stage& stage = nest_.stages[position];
      const std::vector<bool> on_chip = on_chip_before(nest_, position);
      if (stage.kind == StageKind::Contract) {
        for (const TermId id : stage.results) {
          if (!is_matvec(nest_, target_)) {
            add_tiled_product(nest_.terms[id], stage.axes, on_chip, needs_whole_rows);
          } else {
            add_product(nest_.terms[id], stage.axes, on_chip, repeats);
          }
        }
      } else {
        if (stage.kind == StageKind::Transform) add_work(butterfly_work(nest_, stage, setting_), 1);
        add_work(work_of(nest_, sweep_of(nest_, stage), on_chip, setting_),
                 stage.kind == StageKind::Store ? 1 : repeats);
      }
    }
    if (nest_.sorts) add_work({.instructions = kStepsOfSortedKey * points(nest_.stores.front().axes)}, 1);
    // Attention's scores are larger than everything that it reads, so no blocking makes them worth storing.
    if (needs_whole_rows && !is_attention_shaped(nest_, setting_)) add_cost_of_whole_rows();
    if (needs_whole_rows) total_.us *= visible_share(nest_, setting_);
    return total_;
  }

 private:
  [[nodiscard]] double points(IndexSet axes) const { return setting_.points(nest_, axes); }
  [[nodiscard]] double block_rows_at_least() const { return kFewestTilesPerBlock * target_.tile_rows; }

  void add_work(const LoopWork& work, double repeats) {
    // A reduction nested in few rows keeps the other workers idle, though it could have been a kernel of its own.
    const double busy = std::min<double>(target_.workers, points(nest_.outer()));
    const double spread = (work.instructions - work.nested_instructions) / target_.workers;
    total_.us += repeats * (spread + (work.nested_instructions / busy)) / target_.instructions_per_us;
    total_.flops += work.instructions * target_.lanes;
  }

  /// Evaluating an operand into a tile, along whichever of `lanes` is contiguous.
  void add_operand(TermId operand, IndexSet axes, IndexSet lanes, const std::vector<bool>& on_chip, double repeats) {
    Sweep sweep{.outer = axes & ~lanes, .inner = lanes, .roots = {operand}};
    add_work(choose_lane_axis(nest_, sweep, lanes, on_chip, setting_), repeats);
  }

  [[nodiscard]] bool is_quantized(const Term& product) const {
    return has_constant_right(nest_, product, tensors_) && find_quantized_weights(nest_, product);
  }

  void add_decoding(IndexSet axes, double repeats) {
    add_work({.instructions = kInstructionsToDequantize * points(nest_.batch | axes) / target_.lanes}, repeats);
  }

  /// How many steps of the depth follow each other in the left operand at a steady stride, with no check for padding.
  [[nodiscard]] double run_length(const Term& product) const {
    const Term& left = nest_.terms[product.operands[0]];
    if (left.kind != TermKind::Load) return points(product.bound);
    std::map<i64, int> by_stride;
    for (const int axis : ids_in(product.bound & ~(left.operands.empty() ? 0 : nest_.terms[left.operands[0]].free))) {
      if (const auto stride = nest_.stride(left.index, axis)) by_stride[evaluate(*stride, setting_.sizes)] = axis;
    }
    if (by_stride.empty()) return points(product.bound);  // It is copied to a tile.
    double length = 1;
    for (const auto& [stride, axis] : by_stride) {
      if (static_cast<double>(stride) == static_cast<double>(by_stride.begin()->first) * length)
        length *= points(index_bit(axis));
    }
    return length;
  }

  void add_product(const Term& product, IndexSet columns, const std::vector<bool>& on_chip, double repeats) {
    const double flops = 2 * points(nest_.outer()) * points(product.bound) * points(columns);
    const bool has_bytes = multiplies_bytes(product);
    // Too few rows leave too few accumulators to hide the latency of an addition.
    const double fullness = std::min(1.0, 1.5 * points(nest_.rows) / target_.tile_rows);
    const bool is_packed = is_packable(nest_, product, tensors_);
    const double us = flops * (1 + (kStepsPerRun / run_length(product))) / fullness /
                      ((has_bytes ? target_.byte_flops_per_us : target_.flops_per_us) * target_.workers);
    total_.flops += flops;
    total_.us += us;
    product_us_ += us;

    const TermId left = has_bytes ? operand_of(nest_, product, 0) : product.operands[0];
    if (nest_.terms[left].kind != TermKind::Load && !on_chip[left]) {
      add_operand(left, nest_.outer() | product.bound, product.bound, on_chip, repeats);
    }
    if (!is_packed) {
      const IndexSet axes = product.bound | columns;
      if (is_quantized(product)) {
        add_decoding(axes, 1);
      } else {
        add_operand(product.operands[1], nest_.batch | axes, axes, on_chip, 1);
      }
    }
    right_bytes_ += points(product.bound) * points(columns) * (has_bytes ? 1 : element_bytes(product.dtype));
    row_bytes_ += (points(product.bound) + points(columns)) * element_bytes(product.dtype);
  }

  /// A check for padding between neighbouring elements rules out wide accesses.
  [[nodiscard]] bool is_copied_whole(const Term& product, int side) const {
    if (!is_copied(nest_, product, side)) return false;
    const Term& load = nest_.terms[operand_of(nest_, product, side)];
    return load.operands.empty() || std::ranges::none_of(ids_in(nest_.terms[load.operands[0]].free), [&](int axis) {
             return nest_.stride(load.index, axis) == Expr(1);
           });
  }

  /// On a GPU. In a chain, the left operand stays on chip.
  void add_tiled_product(const Term& product, IndexSet columns, const std::vector<bool>& on_chip, bool is_chained) {
    const double unit_rate = multiplies_bytes(product) ? target_.byte_flops_per_us : target_.half_flops_per_us;
    const bool uses_units = unit_rate > 0 && (is_half(product.operand_dtype) || multiplies_bytes(product));
    const double flops = 2 * points(nest_.outer()) * points(product.bound) * points(columns);
    const double full_rate = product.tf32 ? target_.tf32_flops_per_us : target_.flops_per_us;
    const double us = flops / ((uses_units ? unit_rate : full_rate) * target_.workers);
    total_.flops += flops;
    total_.us += us + (is_chained ? 0 : kWaitForDepthUs * points(product.bound));
    for (const int side : {0, 1}) {
      if (is_copied_whole(product, side) || (side == 1 && is_packable(nest_, product, tensors_))) continue;
      const IndexSet lanes = product.bound | (side == 0 ? nest_.rows : columns);
      if (side == 0 && nest_.count(TermKind::Segment) > 0) {
        // Sparse rows that one tile cannot hold are combined again for each tile of the product's columns.
        const double widest = target_.segment_columns;
        const double passes = points(product.bound) > widest ? std::ceil(points(columns) / widest) : 1;
        add_operand(product.operands[0], nest_.outer() | product.bound, product.bound, on_chip, passes);
        continue;
      }
      const bool stays = side == 0 && is_chained;
      const double tiles = stays ? 1 : std::ceil(points(side == 0 ? columns : nest_.rows) / kPricedTileSide);
      const bool stalls = uses_units && !stays;
      const double repeats = tiles * (stalls ? kCostOfComputedOperand : 1);
      if (side == 1 && is_quantized(product)) {
        add_decoding(lanes, repeats);
      } else {
        add_operand(product.operands[side], nest_.batch | lanes, lanes, on_chip, repeats);
      }
      if (stalls) total_.us += (kSlowdownByComputedOperand * us) + (kWaitForComputedDepthUs * points(product.bound));
    }
  }

  /// Whole rows on chip mean short blocks, each of which reads all right operands, and no sharing of the columns.
  void add_cost_of_whole_rows() {
    const auto local = static_cast<double>(target_.local_bytes);
    if (2 * right_bytes_ <= local) return;
    const double block = std::max(local / 2 / row_bytes_, block_rows_at_least());
    const double blocks = points(nest_.batch) * std::ceil(points(nest_.rows) / block);
    const double busy =
        std::min<double>(target_.workers, points(nest_.batch) * std::ceil(points(nest_.rows) / target_.tile_rows));
    const double rereads = std::max(blocks, busy) - points(nest_.batch);
    const double one_read_us = right_bytes_ / target_.memory_bytes_per_us;
    total_.us += rereads * one_read_us;
    total_.us += ((target_.workers / busy) - 1) * (product_us_ + (points(nest_.batch) * one_read_us));
  }

  const Nest& nest_;
  TensorTable tensors_;
  const Setting& setting_;
  const Target& target_;
  Estimate total_;
  double product_us_ = 0;
  double right_bytes_ = 0;  ///< For one point of the batch.
  double row_bytes_ = 0;
};

}  // namespace

std::variant<Estimate, Refusal> GpuCostModel::estimate(std::span<const Nest> nests, TensorTable tensors,
                                                       const Setting& setting) {
  const Target& target = setting.target;
  // A nest with no loop beside or behind a product always has a schedule.
  const auto may_be_refused = [](const Nest& nest) {
    return nest.has_stage(StageKind::Contract) && std::ranges::count_if(nest.terms, &Term::is_loop) > 1;
  };
  if (std::ranges::any_of(nests, may_be_refused)) {
    const Kernel kernel = sketch_kernel(nests, tensors, setting);
    for (const Nest& nest : kernel.nests) {
      const Schedules answer = schedule_nest({nest, kernel, target, setting.sizes, *machine_});
      if (const auto* refusal = std::get_if<Refusal>(&answer)) return *refusal;
    }
  }

  Estimate total{.us = target.launch_us};
  std::map<int, double> streamed;
  for (const Nest& nest : nests) {
    const bool is_thin = is_matvec_after_statistics(nest, target) && nest.count(TermKind::Segment) == 0;
    const Estimate work = is_thin ? estimate_matvec(nest, setting) : NestCost(nest, tensors, setting).run();
    if (is_thin) count_weights(nest, setting, streamed);
    total.us += work.us + idle_workers_us(nest, setting);
    total.flops += work.flops;
  }
  for (const auto& [tensor, once] : bytes_moved(nests, tensors, setting)) {
    const double bytes = std::max(once, streamed[tensor]);
    total.bytes += bytes;
    total.us +=
        bytes / (stays_in_cache(tensors[tensor], setting) ? target.cache_bytes_per_us : target.memory_bytes_per_us);
  }
  return total;
}

}  // namespace fusile
