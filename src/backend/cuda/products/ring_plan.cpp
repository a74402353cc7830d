#include "backend/cuda/products/ring_plan.h"

#include <algorithm>
#include <cmath>

#include "backend/gpu/ragged_tiles.h"

namespace fusile::cuda {
namespace {

constexpr std::array<std::pair<int, int>, 5> kWarpTiles{{{64, 64}, {64, 32}, {32, 32}, {16, 32}, {16, 16}}};
constexpr int kWarps = kBlockThreads / kWarpThreads;
constexpr int kLongestSide = 256;
// As in device/mma.cuh.
constexpr int kSliceBytes = 32;
// A line of the cache.
constexpr int kLeastStepBytes = 128;
constexpr int kMostSlots = 5;
// The first turns of the main loop wait for a computed operand one after the other.
constexpr int kMostSlotsIfComputed = 3;
// As in device/tile.cuh, in elements: the padding of an operand whose lines run along its outer side.
constexpr int kOuterPadding = 8;
// What the driver keeps of the shared memory, for each block.
constexpr int kReservedSharedBytes = 1024;

constexpr int kRegisterBytes = 4;
constexpr int kRegistersOfOneBlock = 255;
constexpr int kRegistersOfTwoBlocks = 128;
// Fragments, addresses and counters.
constexpr int kWorkingRegisters = 56;
// For each vector that a thread reads under a guard: what the compiler keeps of its place from step to step.
constexpr int kRegistersPerGuard = 2;

// The estimate is in cycles of one multiprocessor. The rates are fitted to the times of many plans on an H100.
constexpr double kSharedBytesPerCycle = 150;
constexpr double kFetchedBytesPerCycle = 36;
constexpr double kResultBytesPerCycle = 26;
constexpr double kExchangedBytesPerCycle = 17;
// In bytes of the left operand times columns.
constexpr double kTensorProductsPerCycle = 2300;
constexpr double kFmaProductsPerCycle = 470;
// Multiplying, reading shared memory and fetching overlap, but for this share of the shorter two.
constexpr double kShareNotOverlapped = 0.44;
// The tensor cores end a step before the copies that it started have arrived.
constexpr double kShareExposedByTwoSlots = 0.3;
// Beyond what a copy of 16 bytes takes.
constexpr double kCyclesPerNarrowAccess = 0.1;
constexpr double kCyclesPerNarrowPatch = 0.35;
constexpr double kCyclesPerComputedElement = 0.03;
constexpr double kCyclesPerSkippedSector = 0.9;
constexpr double kLanesPerCycle = 128;
constexpr double kBarrierCycles = 100;
constexpr double kFetchLatency = 900;
constexpr double kStartCycles = 160;
constexpr double kExchangeLatency = 3100;
// The share of its waits that a second block on the multiprocessor does not fill.
constexpr double kShareNotHidden = 0.45;
// Clusters of more than two blocks do not pack evenly onto the GPU.
constexpr double kShareReachedByClusters = 0.91;

int operand_bytes(DType dtype, int outer, int step_bytes, bool along_depth) {
  const int wider = dtype == DType::Float64 ? 2 : 1;
  return along_depth ? outer * (step_bytes + (wider * kVectorBytes)) : (outer + (kOuterPadding / wider)) * step_bytes;
}

int result_bytes_of(const RingPlan& plan, int sum_bytes, bool along_rows) {
  const int lines = along_rows ? plan.columns() : plan.rows();
  return plan.layers() * ((plan.rows() * plan.columns() * sum_bytes) + (lines * kVectorBytes));
}

class Ranker {
 public:
  Ranker(const Task& task, const Gemm& gemm, std::span<const TiledProduct> products)
      : task_(task),
        nest_(task.nest),
        gemm_(gemm),
        columns_(set_of(gemm.axes[1])),
        products_(products),
        sum_bytes_(static_cast<int>(bytes_of(nest_.terms[products.front().term].dtype))) {}

  /// Works out the rest of a plan from its warps, split and step. False if it does not fit.
  bool complete(RingPlan& plan) const {
    const auto count = static_cast<int>(products_.size());
    if (!gemm_.admits(plan.rows(), plan.columns(), plan.split_k)) return false;
    plan.result_bytes = result_bytes_of(plan, sum_bytes_, gemm_.along_rows);

    int slot_bytes = 0;
    int operand_registers = 0;
    double most_steps = 0;
    bool computes = false;
    for (const TiledProduct& product : products_) {
      const auto is_too_long = [&](const Operand& operand) {
        return operand.along_depth && plan.step_bytes / product.element_bytes() / operand.walk.width > kBlockThreads;
      };
      if (std::ranges::any_of(product.operands, is_too_long)) return false;
      slot_bytes = std::max(slot_bytes, slot_bytes_of(product, plan));
      operand_registers = std::max(operand_registers, operand_registers_of(product, plan));
      most_steps = std::max(most_steps, steps_of(product, plan));
      computes = computes || is_computed(product);
    }
    const int sums = count * plan.warp_rows * plan.warp_columns / kWarpThreads * sum_bytes_ / kRegisterBytes;
    const int registers = sums + operand_registers + kWorkingRegisters;
    const int least_bytes =
        std::max(2 * slot_bytes, (count * plan.result_bytes) + gemm_.staged_bytes(plan.rows(), plan.columns()));
    const auto whole = static_cast<int>(task_.target.local_bytes);
    const int half = (whole - kReservedSharedBytes) / 2;
    if (registers > kRegistersOfOneBlock || least_bytes > whole) return false;

    plan.resident_blocks = registers <= kRegistersOfTwoBlocks && least_bytes <= half ? 2 : 1;
    plan.slots =
        std::min((plan.resident_blocks == 2 ? half : whole) / slot_bytes, computes ? kMostSlotsIfComputed : kMostSlots);
    if (most_steps < plan.slots) plan.slots = static_cast<int>(most_steps) + 1;
    plan.shared_bytes = std::max(least_bytes, plan.slots * slot_bytes);

    plan.cycles = cycles_of(plan);
    return true;
  }

 private:
  static bool is_computed(const TiledProduct& product) {
    return std::ranges::count(product.operands, Transfer::Compute, &Operand::transfer) > 0;
  }

  static bool is_narrow(const Operand& operand) { return bytes_of(operand.dtype, operand.walk.width) < kVectorBytes; }

  static int outer_of(const RingPlan& plan, int side) { return side == 0 ? plan.rows() : plan.columns(); }

  static int slot_bytes_of(const TiledProduct& product, const RingPlan& plan) {
    int bytes = 0;
    for (int side = 0; side < 2; ++side) {
      bytes += operand_bytes(product.operands[side].dtype, outer_of(plan, side), plan.step_bytes,
                             product.operands[side].along_depth);
    }
    return bytes;
  }

  static int vectors_of(const TiledProduct& product, const RingPlan& plan, int side) {
    return outer_of(plan, side) * plan.step_bytes / product.element_bytes() / product.operands[side].walk.width;
  }

  [[nodiscard]] int operand_registers_of(const TiledProduct& product, const RingPlan& plan) const {
    i64 registers = 0;
    for (int side = 0; side < 2; ++side) {
      const Operand& operand = product.operands[side];
      const i64 vectors = ceil_divide(vectors_of(product, plan, side), kBlockThreads);
      if (operand.transfer == Transfer::Compute) {
        registers += vectors * ceil_divide(i64{operand.walk.width} * product.element_bytes(), kRegisterBytes);
      } else if (!nest_.terms[operand.term].operands.empty()) {
        registers += vectors * kRegistersPerGuard;
      } else if (is_narrow(operand)) {
        registers += vectors;
      }
    }
    return static_cast<int>(registers);
  }

  [[nodiscard]] double steps_of(const TiledProduct& product, const RingPlan& plan) const {
    const double bytes = task_.typical(nest_.depth_per_batch(nest_.terms[product.term])) * product.element_bytes();
    return std::ceil(std::ceil(bytes / plan.step_bytes) / plan.split_k);
  }

  [[nodiscard]] double step_cycles(const TiledProduct& product, const RingPlan& plan) const {
    const double products = static_cast<double>(plan.rows()) * plan.columns() * plan.step_bytes;
    const double multiplying = products / (product.uses_tensor_cores ? kTensorProductsPerCycle : kFmaProductsPerCycle);
    // Lanes that multiply and add by themselves read the same elements as others.
    const int lines_per_warp =
        product.uses_tensor_cores ? plan.warp_rows + plan.warp_columns : (2 * plan.warp_rows) + (4 * plan.warp_columns);
    const double fetched = static_cast<double>(plan.rows() + plan.columns()) * plan.step_bytes;
    const double sharing =
        (fetched + (plan.down * plan.across * lines_per_warp * plan.step_bytes)) / kSharedBytesPerCycle;
    const double fetching = fetched / kFetchedBytesPerCycle;
    const double longest = std::max({multiplying, sharing, fetching});
    double cycles = longest + (kShareNotOverlapped * (multiplying + sharing + fetching - longest));
    if (plan.slots == 2 && product.uses_tensor_cores) cycles += kShareExposedByTwoSlots * fetching;
    for (int side = 0; side < 2; ++side) {
      const Operand& operand = product.operands[side];
      const int vectors = vectors_of(product, plan, side);
      const bool has_guard = !nest_.terms[operand.term].operands.empty();
      if (is_narrow(operand)) cycles += vectors * (has_guard ? kCyclesPerNarrowPatch : kCyclesPerNarrowAccess);
      if (operand.transfer == Transfer::Compute) cycles += vectors * operand.walk.width * kCyclesPerComputedElement;
      cycles += vectors * operand.walk.width * operand.skipped_sectors * kCyclesPerSkippedSector;
    }
    return cycles;
  }

  [[nodiscard]] double cycles_of(const RingPlan& plan) const {
    const double blocks = typical_row_tiles(task_, task_.points(nest_.rows), plan.rows()) *
                          std::ceil(task_.points(columns_) / plan.columns()) * plan.split_k;
    const double each = std::ceil(blocks / task_.target.workers / (plan.split_k > 2 ? kShareReachedByClusters : 1));
    double busy = 0;
    double waiting = plan.split_k > 1 ? kExchangeLatency : 0;
    if (gemm_.reductions) busy += kInstructionsToReduce * plan.rows() * plan.columns() / kLanesPerCycle;
    for (const TiledProduct& product : products_) {
      const double steps = steps_of(product, plan);
      const double step = step_cycles(product, plan);
      busy +=
          (steps * step) + (plan.result_bytes / (plan.split_k > 1 ? kExchangedBytesPerCycle : kResultBytesPerCycle));
      waiting += kStartCycles + (steps * std::max(kBarrierCycles, (kFetchLatency / (plan.slots - 1)) - step));
      if (is_computed(product)) waiting += (plan.slots - 1) * kFetchLatency;
    }
    return each * (busy + (waiting * (plan.resident_blocks == 2 && each > 1 ? kShareNotHidden : 1)));
  }

  const Task& task_;
  const Nest& nest_;
  const Gemm& gemm_;
  IndexSet columns_;
  std::span<const TiledProduct> products_;
  int sum_bytes_;
};

std::vector<RingPlan> warp_grids() {
  std::vector<RingPlan> grids;
  for (const auto& [rows, columns] : kWarpTiles) {
    for (int down = 1; down <= kWarps && down * rows <= kLongestSide; down *= 2) {
      for (int across = 1; down * across <= kWarps && across * columns <= kLongestSide; across *= 2) {
        grids.push_back({.warp_rows = rows, .warp_columns = columns, .down = down, .across = across});
      }
    }
  }
  return grids;
}

}  // namespace

std::vector<RingPlan> rank_ring_plans(const Task& task, const Gemm& gemm, std::span<const TiledProduct> products) {
  const Ranker ranker(task, gemm, products);
  std::vector<RingPlan> plans;
  for (RingPlan plan : warp_grids()) {
    for (plan.split_k = 1; plan.split_k <= task.target.cluster_workers; plan.split_k *= 2) {
      if (plan.split_k > 1 && task.cluster && plan.split_k != *task.cluster) continue;
      const int least = std::max(kLeastStepBytes, plan.layers() * kSliceBytes);
      for (plan.step_bytes = least; plan.step_bytes <= 2 * least; plan.step_bytes *= 2) {
        if (ranker.complete(plan)) plans.push_back(plan);
      }
    }
  }
  FUSILE_ASSERT(!plans.empty());
  std::ranges::stable_sort(plans, {}, &RingPlan::cycles);
  return plans;
}

std::vector<RingPlan> ring_plans_beside_rows(const Task& task, std::span<const TermId> products) {
  // A short ring leaves more room to the cache.
  constexpr int kStepBytes = 64;
  constexpr int kSlots = 2;
  constexpr std::array<RingPlan, 4> kUsual{{{16, 16, 4, 2}, {16, 32, 4, 2}, {32, 32, 2, 4}, {32, 32, 1, 8}}};
  const Term& product = task.nest.terms[products.front()];
  const Expr columns = task.nest.extent(product.free & ~task.nest.outer());
  // The narrowest tile that has all the columns, so that the entries are combined only once.
  const auto* usual =
      columns.is_constant()
          ? std::find_if(kUsual.begin(), kUsual.end() - 1,
                         [&](const RingPlan& plan) { return columns.constant_part() <= plan.columns(); })
          : &kUsual[2];
  // The last fits every GPU.
  std::vector<RingPlan> plans{*usual, {16, 32, 2, 4}, {16, 16, 2, 4}, {16, 32, 1, 8}, {16, 16, 1, 8}};
  for (RingPlan& plan : plans) {
    plan.step_bytes = kStepBytes;
    plan.slots = kSlots;
    plan.result_bytes = result_bytes_of(plan, static_cast<int>(bytes_of(product.dtype)), false);
    for (const int outer : {plan.rows(), plan.columns()}) {
      plan.shared_bytes += kSlots * std::max(operand_bytes(product.dtype, outer, kStepBytes, true),
                                             operand_bytes(product.dtype, outer, kStepBytes, false));
    }
    plan.shared_bytes = std::max(plan.shared_bytes, static_cast<int>(products.size()) * plan.result_bytes);
  }
  return plans;
}

}  // namespace fusile::cuda
