#include "backend/cuda/chains/attention_plan.h"

#include <algorithm>
#include <array>
#include <cmath>

namespace fusile::cuda {
namespace {

struct WarpGrid {
  int row_warps;
  int key_warps;
};

constexpr std::array<WarpGrid, 8> kWarpGrids{{{8, 1}, {4, 1}, {4, 2}, {2, 1}, {2, 2}, {2, 4}, {1, 4}, {1, 8}}};
constexpr std::array kWarpKeys{16, 32, 64, 128};

// What a thread needs besides its sums, scores and weights.
constexpr int kWorkingRegisters = 44;
// After the P·V of a row that is put aside: its max and sum, padded.
constexpr int kFloatsAfterRow = 4;

// The estimate is in cycles of one multiprocessor of an H100.
constexpr double kSoftmaxInstructions = 7;
constexpr double kInstructionsOfTile = 60;
constexpr double kInstructionsOfUnit = 5;
constexpr double kCyclesOfMma = 13;
constexpr double kCyclesOfWgmmaFragment = 8;
constexpr double kCyclesOfFloatFragment = 110;
constexpr double kFetchedBytesPerCycle = 50;
constexpr double kUnhiddenShareOfFetch = 0.05;
constexpr double kFetchLatency = 900;
// A warp alone waits for its own results.
constexpr double kLoneWarpSlowdown = 2.5;
constexpr double kTileLatency = 700;
constexpr double kJoinLatency = 250;
constexpr double kJoinedFloatsPerCycle = 12;
constexpr double kClusterLatency = 2500;
constexpr double kRemoteFloatsPerCycle = 0.5;

class Ranker {
 public:
  Ranker(const Task& task, const AttentionShape& shape) : task_(task), shape_(shape) {}

  /// Works out the rest of a plan from its warps and split. False if it does not fit.
  bool complete(AttentionPlan& plan) const {
    const Nest& nest = task_.nest;
    plan.live_rows = static_cast<int>(std::min<i64>(plan.rows(), nest.extent(nest.rows).bounds().max));
    const int registers = (shape_.columns / 2) + (plan.warp_keys * 3 / 4) + kWorkingRegisters;
    plan.stages = 2;
    plan.shared_bytes = shared_bytes_of(plan);
    const auto blocks_that_fit = [&](const AttentionPlan& one) {
      return resident_blocks(task_.target, one.threads(), registers, one.shared_bytes);
    };
    plan.resident_blocks = blocks_that_fit(plan);
    if (plan.resident_blocks == 0) return false;
    const double wanted = std::max(2.0, std::ceil(blocks_of(plan) / task_.target.workers));
    plan.resident_blocks = static_cast<int>(std::min<double>(plan.resident_blocks, wanted));
    plan.spare_registers = registers_of_thread(plan.threads(), plan.resident_blocks) - registers;
    AttentionPlan deeper = plan;
    deeper.stages = 3;
    deeper.shared_bytes = shared_bytes_of(deeper);
    if (tiles_of(plan) > 1 && blocks_that_fit(deeper) >= plan.resident_blocks) plan = deeper;
    plan.cycles = cycles_of(plan);
    return true;
  }

 private:
  [[nodiscard]] int stage_bytes(const AttentionPlan& plan) const {
    return shape_.keys.tile_bytes(plan.keys(), shape_.depth) + shape_.values.tile_bytes(shape_.columns, plan.keys());
  }
  [[nodiscard]] int shelved_floats(const AttentionPlan& plan) const {
    const int shelves = plan.split_kv > 1 ? plan.key_warps + 1 : plan.key_warps > 1 ? plan.key_warps : 0;
    return shelves * plan.live_rows * (shape_.columns + kFloatsAfterRow);
  }
  [[nodiscard]] int shared_bytes_of(const AttentionPlan& plan) const {
    return std::max(shape_.queries.tile_bytes(plan.rows(), shape_.depth) + (plan.stages * stage_bytes(plan)),
                    4 * shelved_floats(plan));
  }
  /// For each 16 steps of the depth of 8 columns.
  [[nodiscard]] double cycles_of_fragment(const RowProduct& product) const {
    if (!is_half(product.right->dtype)) return kCyclesOfFloatFragment;
    return product.uses_wgmma(task_.target) ? kCyclesOfWgmmaFragment : kCyclesOfMma;
  }
  [[nodiscard]] double blocks_of(const AttentionPlan& plan) const {
    return task_.points(task_.nest.batch) * std::ceil(task_.points(task_.nest.rows) / plan.rows()) * plan.split_kv;
  }
  [[nodiscard]] double tiles_of(const AttentionPlan& plan) const {
    return std::ceil(std::ceil(shape_.key_count / plan.keys()) / plan.split_kv);
  }

  [[nodiscard]] double cycles_of(const AttentionPlan& plan) const {
    const double bytes = stage_bytes(plan);
    const double issuing = (plan.warp_keys / 2.0 * (kSoftmaxInstructions + shape_.instructions)) +
                           (shape_.columns / 2.0) + kInstructionsOfTile +
                           (kInstructionsOfUnit * bytes / kVectorBytes / plan.threads());
    const auto [first, second] = products_of(shape_, plan);
    const double multiplying =
        ((shape_.depth * cycles_of_fragment(first)) + (shape_.columns * cycles_of_fragment(second))) * plan.warp_keys /
        16 / 8;
    const double warps_in_turn = static_cast<double>(plan.row_warps * plan.key_warps) / kWarpsInGroup;
    // A block's warps keep in step, so only other blocks overlap the products with the softmax.
    const double busy =
        warps_in_turn * (std::max(issuing, multiplying) + (std::min(issuing, multiplying) / plan.resident_blocks));
    const double fetching = bytes / kFetchedBytesPerCycle;
    const double shared_tile = std::max(busy, fetching) + (kUnhiddenShareOfFetch * fetching);
    const double lone_tile = std::max(
        {shared_tile, kTileLatency + (kLoneWarpSlowdown * issuing) + multiplying, kFetchLatency / (plan.stages - 1)});

    const double joining = shelved_floats(plan) / kJoinedFloatsPerCycle;
    const double ends =
        kFetchLatency + fetching + joining + (joining > 0 ? kJoinLatency : 0) +
        (plan.split_kv > 1 ? kClusterLatency + (plan.live_rows * shape_.columns / kRemoteFloatsPerCycle) : 0);
    const double blocks = std::ceil(blocks_of(plan) / task_.target.workers);
    return std::max((blocks * ((tiles_of(plan) * shared_tile) + joining)) + ends - joining,
                    std::ceil(blocks / plan.resident_blocks) * ((tiles_of(plan) * lone_tile) + ends));
  }

  const Task& task_;
  const AttentionShape& shape_;
};

}  // namespace

std::array<RowProduct, 2> products_of(const AttentionShape& shape, const AttentionPlan& plan) {
  const bool in_warpgroups = plan.key_warps == 1 && plan.row_warps % kWarpsInGroup == 0;
  return {{{&shape.queries, &shape.keys, plan.warp_keys, in_warpgroups},
           {nullptr, &shape.values, shape.columns, in_warpgroups}}};
}

std::vector<AttentionPlan> rank_plans(const Task& task, const AttentionShape& shape) {
  const Ranker ranker(task, shape);
  std::vector<AttentionPlan> plans;
  for (int split_kv = 1; split_kv <= task.target.cluster_workers; split_kv *= 2) {
    if (task.cluster && split_kv != *task.cluster) continue;
    for (const WarpGrid grid : kWarpGrids) {
      for (const int warp_keys : kWarpKeys) {
        AttentionPlan plan{grid.row_warps, grid.key_warps, warp_keys, split_kv};
        if (ranker.complete(plan)) plans.push_back(plan);
      }
    }
  }
  std::ranges::stable_sort(plans, {}, &AttentionPlan::cycles);
  return plans;
}

}  // namespace fusile::cuda
