#include "backend/cuda/pipeline_plan.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "backend/cuda/wgmma.h"

namespace fusile::cuda {
namespace {

using Crew = PipelinePlan::Crew;

constexpr std::array kTileColumns{16, 32, 48, 64, 96, 128, 192, 256};
constexpr int kMostSlots = 12;
constexpr int kFewestSlots = 3;
// Two blocks fit on a multiprocessor with this much each, and with 128 registers for each thread.
constexpr int kSharedBytesOfSingle = 112 << 10;
constexpr int kRegistersOfSingle = 128;
// For a consumer of two: as launched, and with those that a producer gives up.
constexpr int kEvenShareOfRegisters = 168;
constexpr int kLargerShareOfRegisters = 232;
// What a consumer needs besides its sums and the loads that it runs ahead with.
constexpr int kWorkingRegisters = 40;

// The estimate is in cycles of one multiprocessor of an H100.
constexpr double kProductsPerCycle = 2048;
constexpr double kSharedBytesPerCycle = 128;
constexpr double kFetchedBytesPerCycle = 56;
constexpr double kCopyPenalty = 1.15;
constexpr double kComputedElementsPerCycle = 8;
constexpr double kFetchLatency = 1100;
constexpr double kEpilogueLatency = 300;
// For an element: trading it between lanes, converting and storing it.
constexpr double kLeastEpilogueInstructions = 6;
// One warp for each scheduler cannot issue in every cycle.
constexpr double kEpilogueLanesPerWarpgroup = 70;
constexpr double kExchangeLatency = 600;
constexpr double kExchangedBytesPerCycle = 32;
// A block that needs a whole multiprocessor sets up, and first reads its weights, only after the launch before it.
constexpr double kLateStart = 2000;

class Ranker {
 public:
  Ranker(const Task& task, IndexSet columns, std::span<const Run> runs, int epilogue_instructions)
      : task_(task), columns_(columns), runs_(runs), epilogue_instructions_(epilogue_instructions) {
    for (const Run& run : runs) products_ += static_cast<int>(run.products.size());
  }

  /// Works out the rest of a plan from its crew, tile and split. False if it does not fit.
  bool complete(PipelinePlan& plan) const {
    const int sums = plan.consumer_rows() * plan.columns * products_ / kWarpgroupThreads;
    const int registers = plan.crew == Crew::Single ? kRegistersOfSingle
                          : needs_threads(runs_)    ? kEvenShareOfRegisters
                                                    : kLargerShareOfRegisters;
    plan.spare_registers = registers - sums - kWorkingRegisters;
    double steps = 0;
    for (const Run& run : runs_) {
      // Side by side, tiles whose lines run along the columns must end where a panel does.
      if (!run.rights.front().along_depth && plan.columns % kPanelElements != 0) return false;
      if (std::ssize(run.rights) * plan.columns > kMostWgmmaColumns) return false;
      plan.slot_bytes = std::max(plan.slot_bytes, run.slot_bytes(plan.rows, plan.columns));
      steps += steps_of(run, plan);
    }
    if (plan.split > 1) {
      // The widest pieces are the hardest to share out evenly.
      const int values = sums / products_;
      const int unit = plan.split * kUnitElements;
      plan.inbox_bytes = (values + unit - 1) / unit * unit * products_ * kWarpgroupThreads * 4;
    }
    const auto room = static_cast<int>(plan.crew == Crew::Single ? kSharedBytesOfSingle : task_.target.local_bytes);
    plan.slots = std::min((room - kBarrierBytes - plan.inbox_bytes) / plan.slot_bytes, kMostSlots);
    if (plan.spare_registers < 0 || plan.slots < kFewestSlots) return false;
    if (plan.crew == Crew::Single) plan.slots = std::clamp(static_cast<int>(steps), 2, plan.slots);
    plan.cycles = cycles_of(plan);
    return true;
  }

 private:
  [[nodiscard]] double steps_of(const Run& run, const PipelinePlan& plan) const {
    return std::ceil(task_.typical(run.steps) / plan.split);
  }

  [[nodiscard]] static double fetch_cycles(const Operand& operand, int outer) {
    if (operand.transfer == Transfer::Compute) return outer * kStepDepth / kComputedElementsPerCycle;
    return operand.tile_bytes(outer, kStepDepth) / kFetchedBytesPerCycle *
           (operand.transfer == Transfer::Copy ? kCopyPenalty : 1);
  }

  [[nodiscard]] static double step_cycles(const Run& run, const PipelinePlan& plan) {
    const auto columns = static_cast<double>(plan.columns * std::ssize(run.rights));
    const double multiplying = plan.rows * columns * kStepDepth / kProductsPerCycle;
    // Each instruction reads both of its operands from shared memory again.
    const double reading = 2 * kStepDepth * (kWgmmaRows + columns) * plan.rows / kWgmmaRows / kSharedBytesPerCycle;
    double fetching = fetch_cycles(run.left, plan.rows);
    for (const Operand& right : run.rights) fetching += fetch_cycles(right, plan.columns);
    // The three overlap, but not perfectly.
    return std::max({multiplying, reading, fetching}) + (0.05 * fetching);
  }

  [[nodiscard]] double cycles_of(const PipelinePlan& plan) const {
    const Nest& nest = task_.nest;
    const double tiles = task_.points(nest.batch) * std::ceil(task_.points(nest.rows) / plan.rows) *
                         std::ceil(task_.points(columns_) / plan.columns);
    const double waves = std::ceil(tiles * plan.split / task_.target.workers);
    double busy = 0;
    double steps = 0;
    for (const Run& run : runs_) {
      busy += steps_of(run, plan) * step_cycles(run, plan);
      steps += steps_of(run, plan);
    }
    const double waiting = std::max(0.0, steps - plan.slots) * kFetchLatency / plan.slots;
    const double elements = static_cast<double>(plan.rows) * plan.columns;
    const double finishing = kEpilogueLatency + (elements / plan.split / kEpilogueLanesPerWarpgroup *
                                                 ((kLeastEpilogueInstructions * products_) + epilogue_instructions_));
    if (plan.crew == Crew::Together) return kLateStart + kFetchLatency + (waves * (busy + (finishing * 0.6)));
    if (plan.crew == Crew::Alternate) {
      return kLateStart + kFetchLatency + (waves * std::max(busy, (busy + finishing) / 2)) + finishing;
    }
    const double exchanging =
        plan.split > 1 ? kExchangeLatency + (4 * elements * products_ / kExchangedBytesPerCycle) : 0;
    const double one = kFetchLatency + std::max(busy, waiting) + exchanging + finishing;
    if (waves == 1) return one;
    // Two blocks at a time share the multiprocessor.
    return kLateStart + std::max((waves * busy) + one - busy, std::ceil(waves / 2) * (one + kFetchLatency));
  }

  const Task& task_;
  IndexSet columns_;
  std::span<const Run> runs_;
  int epilogue_instructions_;
  int products_ = 0;
};

}  // namespace

int Run::slot_bytes(int rows, int columns) const {
  int bytes = left.tile_bytes(rows, kStepDepth);
  for (const Operand& right : rights) bytes += right.tile_bytes(columns, kStepDepth);
  return bytes;
}

bool needs_threads(std::span<const Run> runs) {
  const auto by_threads = [](const Operand& operand) { return operand.transfer != Transfer::Engine; };
  return std::ranges::any_of(
      runs, [&](const Run& run) { return by_threads(run.left) || std::ranges::any_of(run.rights, by_threads); });
}

std::vector<PipelinePlan> rank_plans(const Task& task, IndexSet columns, std::span<const Run> runs,
                                     int epilogue_instructions) {
  const Ranker ranker(task, columns, runs, epilogue_instructions);
  std::vector<PipelinePlan> plans;
  for (const Crew crew : {Crew::Single, Crew::Together, Crew::Alternate}) {
    for (int split = 1; split <= (crew == Crew::Single ? task.target.cluster_workers : 1); split *= 2) {
      if (task.cluster && split != *task.cluster) continue;
      for (const int blocks : {1, 2}) {
        for (const int tile_columns : kTileColumns) {
          const int rows = kWgmmaRows * blocks * (crew == Crew::Together ? 2 : 1);
          PipelinePlan plan{.crew = crew, .rows = rows, .columns = tile_columns, .split = split};
          if (ranker.complete(plan)) plans.push_back(plan);
        }
      }
    }
  }
  std::ranges::stable_sort(plans, {}, &PipelinePlan::cycles);
  return plans;
}

}  // namespace fusile::cuda
