#include "backend/cpu/cost_model.h"

#include <algorithm>
#include <cmath>
#include <map>

#include "backend/cpu/sliding_window.h"
#include "nest/constant_operands.h"
#include "nest/operands.h"
#include "nest/quantized_weights.h"
#include "nest/segments.h"
#include "nest/stages.h"
#include "nest/traffic.h"
#include "nest/transforms.h"
#include "nest/visible_keys.h"
#include "nest/winograd.h"
#include "support/memory.h"

namespace fusile::cpu {
namespace {

// A block of fewer rows than this many register tiles cannot hide reading the right operand.
constexpr double kFewestTilesPerBlock = 4;

// Starting on a new run of the left operand takes as long as this many steps of the depth.
constexpr double kStepsPerRun = 3;

// Where the steps of a run lie in different lines, and where those lines also fall into the same sets of the caches.
constexpr double kSlowdownOfScatteredRun = 1.3;
constexpr double kSlowdownOfCrowdedRun = 2;
constexpr i64 kCrowdedStride = 64;
// A right operand with no more depth, or no more columns, than this is multiplied a short strip at a time, while the
// next strip is prefetched. So reading it again for each block of rows is hidden.
constexpr double kWidestHiddenStrip = 256;

// Gathers and divisions of indices take their lanes one at a time, and are the roughest part of the estimate.
constexpr double kInstructionsInDoubt = 12;

// Of a sliding window, for each vector.
constexpr double kInstructionsOfTap = 1.75;
constexpr double kInstructionsOfShuffledTap = 4;
constexpr double kInstructionsOfWindow = 4;
// A worker on its own gets so many times its share of the memory's rate.
constexpr double kLoneWorkerSpeedup = 2;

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
    const double row_tasks = points(nest_.batch) * std::ceil(rows_per_batch() / block_rows_at_least());
    const bool shares_rows = has_products && !needs_whole_rows && nest_.count(TermKind::Segment) == 0;
    const double repeats = shares_rows ? std::max(1.0, target_.workers / row_tasks) : 1;

    for (const TermId id : column_terms(nest_)) {
      const IndexSet axes = nest_.terms[id].free;
      add_operand(id, axes | nest_.batch, axes & ~nest_.batch, std::vector<bool>(nest_.terms.size()), 1);
    }
    for (std::size_t position = 0; position < nest_.stages.size(); ++position) {
      const Stage& stage = nest_.stages[position];
      std::vector<bool> on_chip = on_chip_before(nest_, position);
      if (const auto window = position == 0 ? find_sliding_window(nest_) : std::nullopt) {
        add_window(*window, repeats);
        on_chip[window->sum] = true;
        if (stage.results == std::vector{window->sum}) continue;
      }
      if (stage.kind == StageKind::Contract) {
        for (const TermId id : stage.results) {
          const double before_us = total_.us;
          add_product(nest_.terms[id], stage.axes, on_chip, repeats);
          if (needs_whole_rows) total_.us += (total_.us - before_us) * idle_share_of_last_round();
        }
      } else {
        if (stage.kind == StageKind::Transform) add_work(butterfly_work(nest_, stage, setting_), 1);
        add_work(work_of(nest_, sweep_of(nest_, stage), on_chip, setting_),
                 stage.kind == StageKind::Store ? 1 : repeats);
      }
    }
    if (nest_.sorts) add_work({.instructions = kStepsOfSortedKey * points(nest_.stores.front().axes)}, 1);
    if (needs_whole_rows && widest_strip_ > kWidestHiddenStrip) add_cost_of_whole_rows();
    if (outgrows_its_only_row()) add_cost_of_lone_worker();
    if (needs_whole_rows) total_.us *= visible_share(nest_, setting_);
    return total_;
  }

 private:
  [[nodiscard]] double points(IndexSet axes) const { return setting_.points(nest_, axes); }
  [[nodiscard]] double rows_per_batch() const { return setting_.count(nest_.rows_per_batch()); }
  [[nodiscard]] double block_rows_at_least() const { return kFewestTilesPerBlock * target_.tile_rows; }

  /// Whole rows are not divided further, so three heads take two workers as long as four would.
  [[nodiscard]] double idle_share_of_last_round() const {
    const double tasks = points(nest_.batch) * std::ceil(rows_per_batch() / target_.tile_rows);
    if (tasks < target_.workers) return 0;
    return (std::ceil(tasks / target_.workers) * target_.workers / tasks) - 1;
  }

  void add_work(const LoopWork& work, double repeats) {
    // A reduction nested in few rows keeps the other workers idle, though it could have been a kernel of its own.
    const double busy = std::min<double>(target_.workers, points(nest_.outer()));
    const double spread = (work.instructions - work.nested_instructions) / target_.workers;
    total_.us += repeats * (spread + (work.nested_instructions / busy)) / target_.instructions_per_us;
    spread_us_ += spread / target_.instructions_per_us;
    total_.flops += work.instructions * target_.lanes;
  }

  void add_window(const SlidingWindow& window, double repeats) {
    const Term& sum = nest_.terms[window.sum];
    const IndexSet lane = index_bit(window.lane_axis);
    const double vectors = points(sum.free & ~lane) * std::ceil(points(lane) / target_.lanes);
    const double tap = (window.shuffles_inputs ? kInstructionsOfShuffledTap : kInstructionsOfTap) +
                       (window.gathers_weights ? 2.0 * target_.lanes / static_cast<double>(window.pixels) : 0);
    const double each = (points(sum.bound) * tap) + kInstructionsOfWindow;
    add_work({.instructions = vectors * each}, repeats);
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

  /// A run is the steps of the depth that follow each other in the left operand at a steady stride, with no check for
  /// padding.
  [[nodiscard]] double slowdown_of_runs(const Term& product) const {
    const double of_one_run = 1 + (kStepsPerRun / points(product.bound));
    const Term& left = nest_.terms[product.operands[0]];
    if (left.kind != TermKind::Load) return of_one_run;
    std::map<i64, int> by_stride;
    for (const int axis : ids_in(product.bound & ~(left.operands.empty() ? 0 : nest_.terms[left.operands[0]].free))) {
      if (const auto stride = nest_.stride(left.index, axis)) by_stride[evaluate(*stride, setting_.sizes)] = axis;
    }
    if (by_stride.empty()) return of_one_run;  // It is copied to a tile.
    double length = 1;
    for (const auto& [stride, axis] : by_stride) {
      if (static_cast<double>(stride) == static_cast<double>(by_stride.begin()->first) * length)
        length *= points(index_bit(axis));
    }
    const i64 step = by_stride.begin()->first;
    // The operand of a matrix product is then packed.
    const bool is_scattered =
        static_cast<i64>(bytes_of(product.dtype)) * step >= i64{kAlignment} && length < points(product.bound);
    const double scattering = step % kCrowdedStride == 0 ? kSlowdownOfCrowdedRun : kSlowdownOfScatteredRun;
    return (1 + (kStepsPerRun / length)) * (is_scattered ? scattering : 1);
  }

  void add_product(const Term& product, IndexSet columns, const std::vector<bool>& on_chip, double repeats) {
    const double flops = 2 * points(nest_.outer()) * setting_.count(nest_.depth_per_batch(product)) * points(columns);
    const bool has_bytes = multiplies_bytes(product);
    // Too few rows leave too few accumulators to hide the latency of an addition.
    const double fullness = std::min(1.0, 1.5 * rows_per_batch() / target_.tile_rows);
    const bool is_packed = is_packable(nest_, product, tensors_);
    const auto winograd = is_packed ? choose_winograd(nest_, product, setting_) : std::nullopt;
    const double us = flops * (winograd ? winograd->relative_time : slowdown_of_runs(product)) / fullness /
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
    widest_strip_ = std::max(widest_strip_, std::min(points(product.bound), points(columns)));
    row_bytes_ += (points(product.bound) + points(columns)) * element_bytes(product.dtype);
  }

  /// Whole rows on chip mean short blocks, each of which reads all right operands, and no sharing of the columns.
  void add_cost_of_whole_rows() {
    const auto local = static_cast<double>(target_.local_bytes);
    if (2 * right_bytes_ <= local) return;
    const double block = std::max(local / 2 / row_bytes_, block_rows_at_least());
    const double blocks = points(nest_.batch) * std::ceil(rows_per_batch() / block);
    const double busy =
        std::min<double>(target_.workers, points(nest_.batch) * std::ceil(rows_per_batch() / target_.tile_rows));
    const double rereads = std::max(blocks, busy) - points(nest_.batch);
    const double one_read_us = right_bytes_ / target_.memory_bytes_per_us;
    total_.us += rereads * one_read_us;
    total_.us += ((target_.workers / busy) - 1) * (product_us_ + (points(nest_.batch) * one_read_us));
  }

  /// Whether the nest is one row, and stores more than it reduces. The stores then have nothing to gain from the worker
  /// that reduces, and could be shared among all.
  [[nodiscard]] bool outgrows_its_only_row() const {
    if (nest_.outer() != 0 || nest_.count(TermKind::Contract) + nest_.count(TermKind::Segment) > 0) return false;
    const auto points_of = [&](StageKind kind) {
      double most = 0;
      for (const Stage& stage : nest_.stages) most = std::max(most, stage.kind == kind ? points(stage.axes) : 0);
      return most;
    };
    return nest_.has_stage(StageKind::Reduce) && points_of(StageKind::Store) > points_of(StageKind::Reduce);
  }

  void add_cost_of_lone_worker() {
    double bytes = 0;
    for (const auto& [tensor, moved] : bytes_moved(std::span(&nest_, 1), tensors_, setting_)) bytes += moved;
    total_.us += ((target_.workers - 1) * spread_us_) +
                 (std::max((target_.workers / kLoneWorkerSpeedup) - 1, 0.0) * bytes / target_.memory_bytes_per_us);
  }

  const Nest& nest_;
  TensorTable tensors_;
  const Setting& setting_;
  const Target& target_;
  Estimate total_;
  double product_us_ = 0;
  /// Of the work that is taken to be shared among all workers.
  double spread_us_ = 0;
  double right_bytes_ = 0;  ///< For one point of the batch.
  double row_bytes_ = 0;
  double widest_strip_ = 0;
};

}  // namespace

std::variant<Estimate, Refusal> CostModel::estimate(std::span<const Nest> nests, TensorTable tensors,
                                                    const Setting& setting) {
  const Target& target = setting.target;
  Estimate total{.us = target.launch_us};
  std::map<int, double> fetched;
  for (const Nest& nest : nests) {
    const Estimate work = NestCost(nest, tensors, setting).run();
    total.us += work.us;
    total.flops += work.flops;
    if (nests.size() == 1) break;
    for (const auto& [tensor, bytes] : bytes_moved(std::span(&nest, 1), tensors, setting)) fetched[tensor] += bytes;
  }
  for (const auto& [tensor, bytes] : bytes_moved(nests, tensors, setting)) {
    // Nests run one after the other, so each fetches for itself what a core's cache cannot keep.
    const double moved = bytes > static_cast<double>(target.local_bytes) ? std::max(bytes, fetched[tensor]) : bytes;
    total.us +=
        moved / (stays_in_cache(tensors[tensor], setting) ? target.cache_bytes_per_us : target.memory_bytes_per_us);
    total.bytes += bytes;
  }
  total.serial_us = total.us;
  return total;
}

double CostModel::price_of_relayed_element(const Target& target) const {
  return kInstructionsInDoubt / (target.instructions_per_us * target.workers);
}

}  // namespace fusile::cpu
