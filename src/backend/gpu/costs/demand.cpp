#include "backend/gpu/costs/demand.h"

#include <algorithm>
#include <cmath>

namespace fusile {
namespace {

// Of a multiprocessor.
constexpr int kWarpSchedulers = 4;
constexpr int kLargestRegisterCount = 255;

// What is left of the L1 cache beside the largest shared memory. So many lines can be under way.
constexpr double kLinesUnderWay = 220;
// The shares of the peak rates that kernels reach.
constexpr double kReachedIssueRate = 0.85;
constexpr double kLinesPerCycle = 1;
// Further work beside a ranked main loop has few warps to hide its waits, but hides behind the next tile's products.
constexpr double kSlowdownOfEpilogue = 2.3;
constexpr double kExposedShareOfEpilogue = 0.6;
// Of a ranked part whose blocks lose their neighbour on the multiprocessor, or the cluster that they were ranked with.
constexpr double kSlowdownWhenCrowded = 1.3;
// Of one that loses registers to the further threads of another part's blocks.
constexpr double kSlowdownBySpills = 4;
// A block that a main loop's resources leave alone on its multiprocessor has nothing to hide its start and its end.
constexpr double kWaitsOfLoneBlock = 1.7;
// The first trip to memory, which `Target::launch_us` includes.
constexpr double kCyclesInLaunch = 600;

double resident_blocks_of(const Demand& shape, const Target& target) {
  const double by_memory = static_cast<double>(target.local_bytes) / static_cast<double>(shape.shared_bytes + 1);
  const double by_registers = kRegistersOfWorker / (shape.threads * std::max(shape.registers, 1.0));
  return std::max(std::floor(std::min({by_memory, by_registers, 1.0 * kThreadsOfWorker / shape.threads})), 1.0);
}

Demand shape_of_launch(std::span<const NestDemand> nests) {
  Demand launch{.threads = 0, .cluster = std::numeric_limits<int>::max()};
  for (const NestDemand& nest : nests) {
    for (const Demand& part : nest.parts) {
      launch.threads = std::max(launch.threads, part.threads);
      launch.registers = std::max(launch.registers, part.registers);
      launch.shared_bytes = std::max(launch.shared_bytes, part.shared_bytes);
      if (part.cluster > 1) launch.cluster = std::min(launch.cluster, part.cluster);
    }
  }
  return launch;
}

/// In cycles.
struct Duration {
  /// If nothing else runs, and what it adds where other parts take the room that it leaves.
  double alone = 0;
  double among_others = 0;
};

/// Clusters of more than two blocks leave some multiprocessors out, so a part with a block for each takes two waves.
double waves_in_clusters(const Demand& part, const Demand& launch, const Target& target) {
  const bool has_large_clusters = launch.cluster > 2 && launch.cluster <= target.cluster_workers;
  return has_large_clusters && part.blocks == target.workers && resident_blocks_of(launch, target) == 1 ? 2 : 1;
}

Duration duration_of(const Demand& part, const Demand& launch, const Target& target) {
  const double filled = std::min(part.blocks / target.workers, 1.0);
  const double work = overlapped({part.instructions / (kWarpSchedulers * kReachedIssueRate * target.workers),
                                  part.l1_lines / (kLinesPerCycle * target.workers),
                                  part.l2_bytes / target.cache_bytes_per_us * cycles_per_us(target)});
  const double resident = resident_blocks_of(launch, target);
  if (part.ranked_cycles > 0) {
    const bool is_crowded = (part.blocks > target.workers * resident && resident < resident_blocks_of(part, target)) ||
                            part.cluster > launch.cluster;
    const bool spills = part.registers * launch.threads > kRegistersOfWorker;
    const double slowdown = spills ? kSlowdownBySpills : is_crowded ? kSlowdownWhenCrowded : 1;
    const double main_loop = part.ranked_cycles * slowdown * waves_in_clusters(part, launch, target);
    const double further = work / filled;
    const double alone = overlapped({main_loop + (kExposedShareOfEpilogue * further), kSlowdownOfEpilogue * further});
    return {alone, alone * filled};
  }
  const double waves = part.blocks / (target.workers * resident);
  const double latency = part.latency * (resident == 1 && resident_blocks_of(part, target) > 1 ? kWaitsOfLoneBlock : 1);
  const double waiting = std::max((std::max(waves, 1.0) * latency) - kCyclesInLaunch, 0.0);
  return {overlapped({work / filled, waiting}), overlapped({work, std::min(waves, 1.0) * waiting})};
}

}  // namespace

double overlapped(std::initializer_list<double> times) {
  double sum = 0;
  for (const double time : times) sum += time * time * time * time;
  return std::sqrt(std::sqrt(sum));
}

double cycles_per_us(const Target& target) { return target.instructions_per_us / kWarpSchedulers; }

Demand demand_of(const Schedule& schedule, const Setting& setting) {
  const Part& part = schedule.part;
  // The ranking of a chain counts its first trip to memory too.
  const bool is_chain = part.kind == PartKind::Chain;
  const int registers = part.resident_blocks > 0 ? kRegistersOfWorker / (part.threads * part.resident_blocks) : 0;
  return {.blocks = setting.count(part.blocks),
          .threads = part.threads,
          .registers = static_cast<double>(std::min(registers, kLargestRegisterCount)),
          .shared_bytes = part.shared_bytes,
          .cluster = part.cluster,
          .ranked_cycles = is_chain ? std::max(schedule.cycles - kCyclesInLaunch, 1.0) : schedule.cycles,
          .exposes_memory = is_chain && !part.owns_launch,
          .owns_launch = part.owns_launch};
}

double time_of_issuing(std::span<const NestDemand> nests, const Target& target) {
  double us = target.launch_us;
  for (const NestDemand& nest : nests) {
    for (const Demand& part : nest.parts) {
      us += (part.instructions / (target.instructions_per_us * target.workers)) +
            (part.ranked_cycles * std::min(part.blocks / target.workers, 1.0) / cycles_per_us(target));
    }
  }
  return us;
}

double time_of_launch(std::span<const NestDemand> nests, const Target& target) {
  const Demand launch = shape_of_launch(nests);
  double free_workers = target.workers * resident_blocks_of(launch, target);
  for (const NestDemand& nest : nests) {
    for (const Demand& part : nest.parts) free_workers -= part.ranked_cycles > 0 ? part.blocks : 0;
  }
  const bool has_main_loops = free_workers < target.workers * resident_blocks_of(launch, target);
  double longest = 0;
  double together = 0;
  for (const NestDemand& nest : nests) {
    const double memory = nest.memory_bytes / target.memory_bytes_per_us * cycles_per_us(target);
    double busy = 0;
    for (const Demand& part : nest.parts) {
      const Duration duration = duration_of(part, launch, target);
      const double exposed = part.exposes_memory ? kExposedShareOfMemory * memory : 0;
      longest = std::max(longest, duration.alone + exposed);
      if (part.ranked_cycles == 0)
        longest = std::max(longest, std::ceil(part.blocks / target.workers) * part.lines_waiting / kLinesUnderWay);
      // Main loops start first and end together, so a part that finds no room beside them runs after them.
      const bool comes_last = has_main_loops && part.ranked_cycles == 0 && part.blocks > free_workers;
      busy += (comes_last ? duration.alone : duration.among_others) + exposed;
    }
    together += overlapped({busy, memory});
  }
  return target.launch_us + (std::max(longest, together) / cycles_per_us(target));
}

}  // namespace fusile
