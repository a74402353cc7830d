#include "backend/gpu/folds/fold_cost.h"

#include <algorithm>
#include <bit>
#include <cmath>

#include "nest/loop_work.h"

namespace fusile {
namespace {

// A multiprocessor, in each cycle: the warps that issue an instruction, and the bytes that it gets from L2.
constexpr double kIssuingWarps = 4;
constexpr double kCachedBytesPerCycle = 40;
constexpr double kResidentThreads = 2048;
constexpr double kUsualRegisters = 36;
// In cycles, for a warp that has the multiprocessor to itself.
constexpr double kInstructionLatency = 2.5;
constexpr double kShuffleLatency = 30;
constexpr double kBarrierLatency = 70;
constexpr double kLoadLatency = 300;
constexpr double kMemoryLatency = 900;
constexpr double kL1Latency = 40;
// What shared memory leaves of the L1 cache.
constexpr double kSpareL1Bytes = 24 << 10;
// The loads of so many trips of a loop are under way together.
constexpr double kOverlappedTrips = 4;
constexpr double kInstructionsOfFetch = 3;
constexpr double kMostInstructionsOfTerm = 12;
// The host queues each launch with new arguments, and each begins by waiting for memory.
constexpr double kQueueingUs = 2;

/// Of one thread, in one step.
struct ThreadWork {
  double instructions = 0;
  double shared_reads = 0;
  double loaded_bytes = 0;
  double awaited_loads = 0;
  double waits = 0;
};

class PhaseCounter {
 public:
  PhaseCounter(const FoldPhase& phase, const SerialFold& fold, const Setting& setting, ThreadWork& work)
      : phase_(phase), nest_(phase.nest), fold_(fold), setting_(setting), work_(work) {}

  void count(double rounds, const Machine& machine) {
    for (const FoldSweep& sweep : phase_.sweeps) {
      const double turns = std::ceil(setting_.count(nest_.extent(sweep.axes)) / phase_.team);
      const double shuffles = std::countr_zero(static_cast<unsigned>(phase_.team));
      const auto results = static_cast<double>(sweep.results.size());
      work_.instructions +=
          rounds * ((turns * (results + static_cast<double>(sweep.stores.size()) + (sweep.turns ? 0 : 3))) +
                    (2 * shuffles * results));
      if (joins_in_memory(phase_, sweep, machine)) {
        work_.instructions += 2 * rounds * results * phase_.team;
        work_.shared_reads += rounds * results * phase_.team;
        work_.waits += 2 * rounds * kBarrierLatency;
      }
      if (results > 0) work_.waits += rounds * shuffles * kShuffleLatency;
      count_terms(sweep.roots(nest_), sweep.axes, rounds, turns);
    }
  }

 private:
  [[nodiscard]] bool is_early(TermId id) const {
    return std::ranges::count(phase_.held, id, &FoldSlot::term) +
               std::ranges::count(phase_.fetched, id, &FoldSlot::term) >
           0;
  }

  /// For `times` passes of so many `turns` along `axes`.
  void count_terms(std::span<const TermId> roots, IndexSet axes, double times, double turns) {
    const std::vector<bool> reached = terms_in_reach(nest_, roots, {});
    bool waits = false;
    for (TermId id = 0; id < std::ssize(reached); ++id) {
      const Term& term = nest_.terms[id];
      if (!reached[id] || term.kind == TermKind::Literal || (term.is_loop() && !phase_.is_serial(id))) continue;
      const double each = times * ((term.free & axes) != 0 ? turns : 1);
      if (term.is_loop()) {
        const double trips = setting_.count(nest_.extent(term.bound));
        work_.instructions += 2 * each * trips;
        count_terms(term.operands, term.bound, each, trips);
      } else if (term.kind != TermKind::Load) {
        work_.instructions += each * std::clamp<double>(primitive(term.op).cost, 1, kMostInstructionsOfTerm);
      } else if (fold_.on_chip.contains(term.tensor)) {
        work_.instructions += each;
        work_.shared_reads += each;
      } else if (!is_early(id)) {
        work_.instructions += 2 * each;
        // Of a few lanes' worth, a whole sector is moved.
        work_.loaded_bytes += each * static_cast<double>(bytes_of(term.dtype)) * (phase_.team < 8 && turns > 1 ? 2 : 1);
        waits = true;
      }
    }
    if (waits) work_.awaited_loads += times * std::ceil(turns / kOverlappedTrips);
  }

  const FoldPhase& phase_;
  const Nest& nest_;
  const SerialFold& fold_;
  const Setting& setting_;
  ThreadWork& work_;
};

}  // namespace

double us_on_chip(const FoldPlan& plan, const Kernel& kernel, const Target& target, const Machine& machine) {
  const SerialFold& fold = *kernel.fold;
  const Setting setting{target, kernel.typical_sizes};
  ThreadWork work;
  double fetched = 0;
  double busy_threads = 1;
  double spilled = -plan.held_in_registers;
  for (const FoldPhase& phase : std::span(plan.phases).subspan(fold.step_begin, fold.step_end - fold.step_begin)) {
    const double wanted = setting.count(phase.nest.extent(phase.points)) * phase.team * plan.block_rows;
    PhaseCounter(phase, fold, setting, work).count(std::ceil(wanted / plan.threads), machine);
    busy_threads = std::clamp<double>(wanted, busy_threads, plan.threads);
    fetched += static_cast<double>(phase.fetched.size());
    if (!plan.is_private) work.waits += kBarrierLatency;
    spilled += static_cast<double>(phase.held.size());
  }
  work.instructions += spilled + (kInstructionsOfFetch * fetched);
  work.shared_reads += spilled;
  const double loaded_bytes = busy_threads * work.loaded_bytes;
  const bool stays_in_l1 = loaded_bytes <= kSpareL1Bytes;
  work.waits += work.awaited_loads * (stays_in_l1 ? kL1Latency : kLoadLatency);
  // Steps that only a few registers connect overlap.
  if (plan.is_private) work.waits /= std::min<double>(plan.unrolled_steps, kOverlappedTrips);

  const double blocks = std::ceil(std::ceil(setting.count(product(fold.rows)) / plan.block_rows) / target.workers);
  const double resident = std::max(
      std::floor(std::min({kResidentThreads / plan.threads,
                           machine.limits().registers / (plan.threads * (kUsualRegisters + plan.held_in_registers +
                                                                         (fetched * plan.unrolled_steps))),
                           static_cast<double>(target.local_bytes) / static_cast<double>(plan.shared_bytes + 1)})),
      1.0);
  const double warps = blocks * plan.threads / target.lanes;
  const double busy =
      std::max({warps * work.instructions / kIssuingWarps, plan.is_private ? 0 : warps * work.shared_reads,
                blocks * loaded_bytes / kCachedBytesPerCycle});
  const double waves = std::ceil(blocks / resident);
  const double cycles = std::max(busy, waves * work.instructions * kInstructionLatency) + (waves * work.waits);
  const double fetching = fetched > 0 ? waves * kMemoryLatency / plan.unrolled_steps : 0;
  return std::max(cycles, fetching) * kIssuingWarps / target.instructions_per_us;
}

double us_in_launches(const Kernel& kernel, const Target& target) {
  const SerialFold& fold = *kernel.fold;
  const Setting setting{target, kernel.typical_sizes};
  double us = 0;
  for (const Nest& nest : std::span(kernel.nests).subspan(fold.step_begin, fold.step_end - fold.step_begin)) {
    double busy_us = 0;
    for (const Term& term : nest.terms) {
      const double points = setting.count(nest.extent(term.free));
      if (term.kind == TermKind::Load)
        busy_us += points * static_cast<double>(bytes_of(term.dtype)) / target.cache_bytes_per_us;
      if (term.kind == TermKind::Apply)
        busy_us += points / (target.lanes * target.workers * target.instructions_per_us);
      if (term.kind != TermKind::Contract) continue;
      const double rate = std::max({target.flops_per_us, is_half(term.operand_dtype) ? target.half_flops_per_us : 0,
                                    term.tf32 ? target.tf32_flops_per_us : 0});
      busy_us += 2 * points * setting.count(nest.extent(term.bound)) / (rate * target.workers);
    }
    us += target.launch_us + kQueueingUs + busy_us;
  }
  return us;
}

}  // namespace fusile
