#include "backend/cuda/products/pipeline_plan.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>

#include "backend/cuda/products/wgmma.h"
#include "backend/gpu/ragged_tiles.h"

namespace fusile::cuda {
namespace {

using Schedule = PipelinePlan::Schedule;
using Multicast = PipelinePlan::Multicast;

constexpr std::array kTileColumns{16, 32, 48, 64, 96, 128, 160, 192, 224, 256};
constexpr int kMostSlots = 12;
constexpr int kFewestSlots = 3;
// Two blocks fit on a multiprocessor with this much each, and with 128 registers for each thread.
constexpr int kSharedBytesOfSingle = 112 << 10;
constexpr int kRegistersOfSingle = 128;
// Beside two consumers, a producer keeps so many of its even share, by the dearest `Transfer` that it makes.
constexpr int kEvenShareOfRegisters = 168;
constexpr std::array kRegistersOfProducer{40, 104, kEvenShareOfRegisters};
// What a consumer needs besides its sums and the loads that it runs ahead with.
constexpr int kWorkingRegisters = 40;

// A thread has eight of so many columns, and needs about ten registers to load and widen them.
constexpr int kVectorOfColumns = 32;
constexpr int kRegistersForColumnVector = 10;
// With fewer to spare, an epilogue cannot fetch ahead.
constexpr int kRegistersToRunAhead = 16;

// The depth of a step in 16-bit elements. One of TF32 has half as many, and takes as long.
constexpr int kStepDepth = 64;

// The estimate is in cycles of one multiprocessor. Its constants are fitted to the times of the twelve best plans for
// each of some fifty products of transformers and convolutional networks, within their models, on an H100.
constexpr double kProductsPerCycle = 2130;
constexpr double kSharedBytesPerCycle = 83;
// For a multiprocessor alone, and for each when all fetch.
constexpr double kFetchedBytesPerCycle = 83;
constexpr double kSharedFetchedBytesPerCycle = 62;
constexpr double kCyclesToCopyLine = 1.6;
// For TMA to fetch half a sector, and fill the rest of its line with zeros.
constexpr double kCyclesOfShortLine = 16;
// For each row of a tile, to work out where its patch lies.
constexpr double kCyclesToPlacePatch = 8;
// Through registers, by the lanes of a vector from 1 to 8: the producer's few threads wait for each batch of loads.
constexpr std::array kCyclesToComputeElement{0.5, 0.25, 0.2, 0.125};
constexpr double kSlowdownByGuards = 2;
constexpr double kCyclesOfSkippedSector = 0.9;
constexpr double kStepLatency = 100;
constexpr double kUnhiddenShareOfStep = 0.065;
constexpr double kFetchLatency = 1000;
// Where the operands are too large for the cache.
constexpr double kMemoryLatency = 1800;
constexpr double kEpilogueLatency = 100;
// For an element: converting and storing it, trading it between lanes, and reading it from a tensor of its own size.
constexpr double kLeastEpilogueInstructions = 7.5;
constexpr double kInstructionsToTrade = 5;
constexpr double kInstructionsOfStream = 14;
constexpr double kSlowdownWithoutRunningAhead = 1.45;
// For each byte that an epilogue streams from beyond the cache: where no products run meanwhile, and where it must wait
// for each load. Fitted to residuals and to the gradients of activations, on an H200.
constexpr double kCyclesOfExposedByte = 0.06;
constexpr double kCyclesOfAwaitedByte = 0.2;
constexpr double kPiecesToHideMemory = 4;
// One warp for each scheduler cannot issue in every cycle.
constexpr double kEpilogueLanesPerWarpgroup = 80;
constexpr double kEpilogueTimeOfTwo = 0.47;
constexpr double kUnhiddenShareOfEpilogue = 0.1;
constexpr double kSlowdownOfTwoBlocks = 1.3;
constexpr double kExchangeLatency = 1000;
constexpr double kExchangeLatencyOfBlock = 80;
constexpr double kExchangedBytesPerCycle = 16;
// A block that needs a whole multiprocessor sets up, and first reads its weights, only after the launch before it.
constexpr double kLateStart = 260;

Transfer dearest_transfer(std::span<const Run> runs) {
  Transfer dearest = Transfer::Tma;
  for (const Run& run : runs) {
    dearest = std::max(dearest, run.left.transfer);
    for (const Operand& right : run.rights) dearest = std::max(dearest, right.transfer);
  }
  return dearest;
}

bool has_runs_of_columns(std::span<const Run> runs, int width) {
  const auto can_be_reordered = [&](const Operand& right) {
    return right.transfer == Transfer::Tma && right.along_depth && with_runs_of_columns(right.view, width);
  };
  return std::ranges::all_of(runs, [&](const Run& run) { return std::ranges::all_of(run.rights, can_be_reordered); });
}

class Ranker {
 public:
  Ranker(const Task& task, const Gemm& gemm, std::span<const Run> runs, EpilogueCost epilogue)
      : task_(task), gemm_(gemm), columns_(set_of(gemm.axes[1])), runs_(runs), epilogue_(epilogue) {
    for (const Run& run : runs) products_ += static_cast<int>(run.products.size());
  }

  /// Works out the rest of a plan from its schedule, tile and split. False if it does not fit.
  bool complete(PipelinePlan& plan) const {
    if (!gemm_.admits(plan.consumer_rows(), plan.columns, plan.split_k)) return false;
    if (plan.split_k > 1 && tiles_of(plan) > task_.target.workers) return false;
    plan.staged_bytes = plan.tiles_in_work() * gemm_.staged_bytes(plan.rows, plan.columns);
    const int sums = plan.consumer_rows() * plan.columns * products_ / kWarpgroupThreads;
    const bool is_single = plan.schedule == Schedule::Single;
    plan.producer_registers =
        is_single ? kRegistersOfSingle : kRegistersOfProducer.at(static_cast<std::size_t>(dearest_transfer(runs_)));
    plan.consumer_registers =
        is_single ? kRegistersOfSingle : ((3 * kEvenShareOfRegisters) - plan.producer_registers) / 2;
    plan.spare_registers = plan.consumer_registers - sums - kWorkingRegisters;
    // The compiler keeps a bias from the first 64 rows to the next, and spills if a residual has taken the room.
    if (plan.schedule == Schedule::PingPong && plan.consumer_rows() > kWgmmaRows && plan.spare_registers > 0) {
      const int kept = epilogue_.column_loads * plan.columns * kRegistersForColumnVector / kVectorOfColumns;
      plan.spare_registers =
          std::max(plan.spare_registers - kept, std::min(plan.spare_registers, kRegistersToRunAhead));
    }
    if (gemm_.presums && plan.spare_registers < kRegistersToRunAhead) return false;
    double steps = 0;
    for (const Run& run : runs_) {
      // Side by side, tiles whose lines run along the columns must end where a panel does.
      if (!run.rights.front().along_depth && plan.columns % run.step_depth() != 0) return false;
      if (std::ssize(run.rights) * plan.columns > kMostWgmmaColumns) return false;
      plan.slot_bytes = std::max(plan.slot_bytes, run.slot_bytes(plan.rows, plan.columns));
      steps += steps_of(run, plan);
    }
    if (plan.split_k > 1) {
      // The widest pieces are the hardest to share out evenly.
      const int values = sums / products_;
      const int unit = plan.split_k * kUnitElements;
      plan.inbox_bytes = (values + unit - 1) / unit * unit * products_ * kWarpgroupThreads * 4;
    }
    const auto room =
        static_cast<int>(plan.schedule == Schedule::Single ? kSharedBytesOfSingle : task_.target.local_bytes);
    plan.slots = std::min((room - kBarrierBytes - plan.inbox_bytes - plan.staged_bytes) / plan.slot_bytes, kMostSlots);
    // What a block sends is laid out in the ring, once that is done with.
    const int outbox_slots = (plan.inbox_bytes + plan.slot_bytes - 1) / plan.slot_bytes;
    if (plan.spare_registers < 0 || plan.slots < std::max(kFewestSlots, outbox_slots)) return false;
    if (plan.schedule == Schedule::Single)
      plan.slots = std::clamp(std::max(static_cast<int>(steps), outbox_slots), 2, plan.slots);
    plan.multicast = multicast_operand(plan);
    plan.cycles = cycles_of(plan);
    return true;
  }

 private:
  [[nodiscard]] Multicast multicast_operand(const PipelinePlan& plan) const {
    const Nest& nest = task_.nest;
    if (plan.schedule == Schedule::Single || task_.cluster || task_.target.workers % 2 != 0 ||
        task_.target.cluster_workers < 2 || needs_threads(runs_)) {
      return Multicast::Nothing;
    }
    const auto is_shared = [](const Operand& operand) { return operand.view.is_matrix(); };
    const auto has_left = [&](const Run& run) { return is_shared(run.left); };
    const auto has_rights = [&](const Run& run) { return std::ranges::all_of(run.rights, is_shared); };
    const Expr row_tiles = ceil_div(nest.extent(nest.rows), plan.rows);
    const Expr column_tiles = ceil_div(nest.extent(columns_), plan.columns);
    const double groups = nest.has_ragged_depth() ? task_.points(nest.batch) : 1;
    if (groups * task_.typical(row_tiles) * task_.typical(column_tiles) <= task_.target.workers)
      return Multicast::Nothing;
    if (exact_div(column_tiles, 2) && std::ranges::all_of(runs_, has_left)) return Multicast::Left;
    // A ragged batch can share only its rows.
    return !nest.has_ragged_rows() && exact_div(row_tiles, 2) && std::ranges::all_of(runs_, has_rights)
               ? Multicast::Right
               : Multicast::Nothing;
  }

  [[nodiscard]] bool comes_from_memory() const {
    double elements = 0;
    for (const Run& run : runs_) {
      elements += task_.points(task_.nest.terms[run.left.term].free);
      for (const Operand& right : run.rights) elements += task_.points(task_.nest.terms[right.term].free);
    }
    return static_cast<double>(bytes_of(runs_.front().left.dtype)) * elements >
           static_cast<double>(task_.target.cached_tensor_bytes);
  }

  [[nodiscard]] double tiles_of(const PipelinePlan& plan) const {
    return typical_row_tiles(task_, task_.points(task_.nest.rows), plan.rows) *
           std::ceil(task_.points(columns_) / plan.columns);
  }

  [[nodiscard]] double steps_of(const Run& run, const PipelinePlan& plan) const {
    return std::ceil(task_.typical(run.steps) / plan.split_k);
  }

  [[nodiscard]] static double fetch_cycles(const Operand& operand, int outer, double bytes_per_cycle) {
    const int depth = panel_elements(operand.dtype);
    if (operand.transfer == Transfer::Compute) {
      const auto lanes = static_cast<unsigned>(operand.walk.width * kStepDepth / depth);
      const double each =
          kCyclesToComputeElement.at(std::countr_zero(lanes)) * (operand.is_guarded ? kSlowdownByGuards : 1);
      return outer * ((kStepDepth * each) + (depth * kCyclesOfSkippedSector * operand.skipped_sectors));
    }
    if (operand.transfer == Transfer::Tma && !operand.along_depth &&
        operand.view.map.axes.front().extent.bounds().max <= kUnitElements) {
      return depth * kCyclesOfShortLine;
    }
    return (operand.tile_bytes(outer, depth) / bytes_per_cycle) +
           (operand.transfer == Transfer::CpAsync ? kCyclesToCopyLine * outer * kUnitElements / operand.walk.width : 0);
  }

  [[nodiscard]] static double step_cycles(const Run& run, const PipelinePlan& plan, double bytes_per_cycle) {
    const auto columns = static_cast<double>(plan.columns * std::ssize(run.rights));
    const double multiplying = plan.rows * columns * kStepDepth / kProductsPerCycle;
    // Each instruction reads both of its operands from shared memory again.
    const double reading = 2 * kStepDepth * (kWgmmaRows + columns) * plan.rows / kWgmmaRows / kSharedBytesPerCycle;
    double fetching = fetch_cycles(run.left, plan.rows, bytes_per_cycle);
    for (const Operand& right : run.rights) fetching += fetch_cycles(right, plan.columns, bytes_per_cycle);
    return kStepLatency + std::max({multiplying, reading, fetching}) + (kUnhiddenShareOfStep * (reading + fetching));
  }

  /// On one warpgroup.
  [[nodiscard]] double epilogue_cycles(const PipelinePlan& plan) const {
    const bool is_in_place = has_runs_ && plan.columns % (kLanesInRow * kUnitElements) == 0;
    const double instructions = ((kLeastEpilogueInstructions + (is_in_place ? 0 : kInstructionsToTrade)) * products_) +
                                epilogue_.instructions + (kInstructionsOfStream * epilogue_.streams);
    const double ahead =
        plan.spare_registers * 1.0 * sizeof(float) / kUnitElements / std::max(epilogue_.streamed_bytes, 1);
    const bool stalls = epilogue_.streams > 0 && plan.spare_registers < kRegistersToRunAhead;
    return kEpilogueLatency +
           (instructions * plan.rows * plan.columns / plan.split_k / kEpilogueLanesPerWarpgroup *
            (stalls ? kSlowdownWithoutRunningAhead : 1)) +
           (kCyclesOfAwaitedByte * bytes_from_memory(plan) * std::max(1 - (ahead / kPiecesToHideMemory), 0.0));
  }

  /// Those that a tile's epilogue streams.
  [[nodiscard]] double bytes_from_memory(const PipelinePlan& plan) const {
    const double all = epilogue_.streamed_bytes * task_.points(task_.nest.outer() | columns_);
    const bool is_cached = all <= static_cast<double>(task_.target.cached_tensor_bytes);
    return is_cached ? 0 : 1.0 * epilogue_.streamed_bytes * plan.rows * plan.columns / plan.split_k;
  }

  [[nodiscard]] double cycles_of(const PipelinePlan& plan) const {
    const double blocks = tiles_of(plan) * plan.split_k;
    const double waves = std::ceil(blocks / task_.target.workers);
    const double bytes_per_cycle =
        std::min(kFetchedBytesPerCycle, kSharedFetchedBytesPerCycle * waves * task_.target.workers / blocks);
    double busy = 0;
    double steps = 0;
    for (const Run& run : runs_) {
      busy += steps_of(run, plan) * step_cycles(run, plan, bytes_per_cycle);
      steps += steps_of(run, plan);
      if (run.left.transfer == Transfer::CpAsync && gemm_.axes[0].size() > 1) busy += kCyclesToPlacePatch * plan.rows;
    }
    const double finishing = epilogue_cycles(plan);
    if (plan.schedule == Schedule::Cooperative) {
      return kLateStart +
             (waves * (busy + (kEpilogueTimeOfTwo * finishing) + (kCyclesOfExposedByte * bytes_from_memory(plan))));
    }
    if (plan.schedule == Schedule::PingPong) {
      const double each = std::max(busy, (busy + finishing) / 2) + (kUnhiddenShareOfEpilogue * finishing);
      return kLateStart + busy + finishing + ((waves - 1) * each);
    }
    const double each_wait = comes_from_memory() ? kMemoryLatency / (plan.slots - 1) : kFetchLatency / plan.slots;
    const double waiting = std::max(0.0, steps - plan.slots) * each_wait;
    const double exchanging = plan.split_k == 1 ? 0
                                                : kExchangeLatency + (kExchangeLatencyOfBlock * plan.split_k) +
                                                      (plan.inbox_bytes / kExchangedBytesPerCycle);
    const double one =
        std::max(busy, waiting) + exchanging + finishing + (kCyclesOfExposedByte * bytes_from_memory(plan));
    if (waves == 1) return one;
    // Two blocks at a time share the multiprocessor.
    return kLateStart +
           std::max((kSlowdownOfTwoBlocks * waves * busy) + one - busy, std::ceil(waves / 2) * (one + kFetchLatency));
  }

  const Task& task_;
  const Gemm& gemm_;
  IndexSet columns_;
  std::span<const Run> runs_;
  EpilogueCost epilogue_;
  int products_ = 0;
  bool has_runs_ = has_runs_of_columns(runs_, kUnitElements);
};

}  // namespace

int Run::slot_bytes(int rows, int columns) const {
  int bytes = left.tile_bytes(rows, step_depth());
  for (const Operand& right : rights) bytes += right.tile_bytes(columns, step_depth());
  return bytes;
}

bool needs_threads(std::span<const Run> runs) { return dearest_transfer(runs) != Transfer::Tma; }

bool reorders_columns(std::span<const Run> runs, const PipelinePlan& plan, int width) {
  const int boxes = plan.multicast == Multicast::Right ? 2 : 1;
  return width > 2 && plan.columns % (boxes * kLanesInRow * width) == 0 && has_runs_of_columns(runs, width);
}

std::vector<PipelinePlan> rank_plans(const Task& task, const Gemm& gemm, std::span<const Run> runs,
                                     EpilogueCost epilogue) {
  const Ranker ranker(task, gemm, runs, epilogue);
  std::vector<PipelinePlan> plans;
  for (const Schedule schedule : {Schedule::Single, Schedule::Cooperative, Schedule::PingPong}) {
    for (int split_k = 1; split_k <= (schedule == Schedule::Single ? task.target.cluster_workers : 1); split_k *= 2) {
      if (split_k > 1 && task.cluster && split_k != *task.cluster) continue;
      for (const int blocks : {1, 2}) {
        for (const int tile_columns : kTileColumns) {
          const int rows = kWgmmaRows * blocks * (schedule == Schedule::Cooperative ? 2 : 1);
          PipelinePlan plan{.schedule = schedule, .rows = rows, .columns = tile_columns, .split_k = split_k};
          if (ranker.complete(plan)) plans.push_back(plan);
        }
      }
    }
  }
  std::ranges::stable_sort(plans, {}, &PipelinePlan::cycles);
  return plans;
}

}  // namespace fusile::cuda
