#include "backend/gpu/folds/fold_plan.h"

#include <algorithm>
#include <bit>
#include <cmath>

#include "backend/gpu/collectives.h"
#include "backend/gpu/folds/fold_cost.h"
#include "backend/gpu/shared_array.h"
#include "nest/nest_builder.h"
#include "support/arithmetic.h"
#include "symbolic/size_env.h"

namespace fusile {
namespace {

// Two warps: smaller blocks would spread few rows further, but a multiprocessor takes only so many.
constexpr int kSmallestFoldBlock = 64;
// Of a sweep that is written out, if the thread holds its weights, and if it does not.
constexpr int kMostHeldTurns = 64;
constexpr int kMostPlainTurns = 4;
// A thread's registers for all but held and fetched loads, and the most that it can have.
constexpr int kWorkingRegisters = 40;
constexpr int kMostRegisters = 255;
// Steps are written out until they hide the latency of memory, or fetch or compute this much.
constexpr int kMostUnrolledSteps = 16;
constexpr int kMostFetchedLoads = 80;
constexpr double kMostUnrolledTerms = 600;
// Half as many steps may be so much slower, since they compile faster.
constexpr double kPriceOfCode = 1.05;

// A function that has no instruction of its own may be a loop this long.
constexpr int kTripsOfLongFunction = 160;

/// Marks the terms that depend on a loop term, or on what the fold writes.
std::vector<bool> late_terms(const Nest& nest, const Kernel& kernel) {
  std::vector<bool> is_late;
  is_late.reserve(nest.terms.size());
  for (const Term& term : nest.terms) {
    const bool reads_own = term.kind == TermKind::Load && kernel.buffers[term.tensor].written;
    is_late.push_back(term.is_loop() || reads_own ||
                      std::ranges::any_of(nest.dependencies(term), [&](TermId id) { return is_late[id]; }));
  }
  return is_late;
}

class FoldPlanner {
 public:
  FoldPlanner(const Kernel& kernel, const Target& target, const Machine& machine)
      : kernel_(kernel), fold_(*kernel.fold), target_(target), machine_(machine), limits_(machine.limits()) {}

  /// A row gets up to `row_threads`.
  [[nodiscard]] std::optional<FoldPlan> plan(int row_threads, bool holds) const {
    FoldPlan plan;
    i64 needed = 1;
    for (std::size_t n = 0; n < kernel_.nests.size(); ++n) {
      const FoldPhase& phase = plan.phases.emplace_back(divide(n, row_threads));
      if (is_step(n))
        needed = std::max(needed, std::min<i64>(most(phase.nest, phase.points) * phase.team, row_threads));
    }
    plan.threads = std::max<int>({static_cast<int>(round_up(needed, limits_.smallest_block)), kSmallestFoldBlock});
    plan.block_rows = static_cast<int>(std::min(plan.threads / needed, product(fold_.rows).bounds().max));
    for (std::size_t n = 0; n < plan.phases.size(); ++n) {
      FoldPhase& phase = plan.phases[n];
      phase.is_fixed = is_step(n) && most(phase.nest, phase.points) * phase.team * plan.block_rows <= plan.threads;
      count_turns(phase, holds && phase.is_fixed ? kMostHeldTurns : kMostPlainTurns);
    }
    plan.is_private = has_private_states(plan);
    for (std::size_t n = 0; n < plan.phases.size(); ++n) {
      localize(plan.phases[n], n, plan);
      if (plan.phases[n].is_fixed) find_early_loads(plan.phases[n]);
    }
    std::optional<FoldPlan> best;
    for (int steps = most_unrolled_steps(plan); steps > 0; steps /= 2) {
      plan.unrolled_steps = steps;
      if (!place_values(plan) || exceeds_loop_trips(plan)) continue;
      plan.us_per_step = us_on_chip(plan, kernel_, target_, machine_);
      if (!best || plan.us_per_step < best->us_per_step * kPriceOfCode) best = plan;
    }
    return best;
  }

 private:
  [[nodiscard]] bool is_step(std::size_t nest) const { return nest >= fold_.step_begin && nest < fold_.step_end; }

  /// Saturates, so that it can be multiplied by a number of threads.
  static i64 most(const Nest& nest, IndexSet axes) { return std::min(nest.extent(axes).bounds().max, kMaxSize); }

  [[nodiscard]] FoldPhase divide(std::size_t position, int row_threads) const {
    FoldPhase phase{.nest = kernel_.nests[position], .row_axes = fold_.row_axes[position]};
    const Nest& nest = phase.nest;
    IndexSet fixed = ~IndexSet{0};
    for (const Store& store : nest.stores) fixed &= store.axes;
    for (const Term& term : nest.terms) fixed &= term.is_loop() ? term.free : fixed;
    phase.points = fixed & ~set_of(phase.row_axes);

    std::vector<FoldSweep>& sweeps = phase.sweeps;
    for (TermId id = 0; id < std::ssize(nest.terms); ++id) {
      const Term& term = nest.terms[id];
      if (!term.is_loop() || !contains(fixed, term.free) || finds_position(term.reducer)) continue;
      const std::vector<bool> needed = needed_terms(nest, std::span(&id, 1));
      const bool joins = !sweeps.empty() && sweeps.back().axes == term.bound &&
                         std::ranges::none_of(sweeps.back().results, [&](TermId other) { return needed[other]; });
      (joins ? sweeps.back() : sweeps.emplace_back(term.bound)).results.push_back(id);
    }
    const auto first_of_stores = std::ssize(sweeps);
    for (int store = 0; store < std::ssize(nest.stores); ++store) {
      const IndexSet axes = nest.stores[store].axes & ~fixed;
      const auto sweep = std::ranges::find(sweeps.begin() + first_of_stores, sweeps.end(), axes, &FoldSweep::axes);
      (sweep != sweeps.end() ? *sweep : sweeps.emplace_back(axes)).stores.push_back(store);
    }
    i64 longest = 1;
    for (const FoldSweep& sweep : sweeps) longest = std::max(longest, most(nest, sweep.axes));
    while (phase.team < std::min<i64>(target_.lanes, longest) &&
           2 * most(nest, phase.points) * phase.team <= row_threads) {
      phase.team *= 2;
    }
    return phase;
  }

  static void count_turns(FoldPhase& phase, int most_turns) {
    for (FoldSweep& sweep : phase.sweeps) {
      const i64 turns = ceil_divide(most(phase.nest, sweep.axes), phase.team);
      if (turns <= most_turns) sweep.turns = static_cast<int>(turns);
    }
  }

  [[nodiscard]] bool has_private_states(const FoldPlan& plan) const {
    const FoldPhase& phase = plan.phases[fold_.step_begin];
    const Nest& nest = phase.nest;
    if (fold_.step_end != fold_.step_begin + 1 || !phase.is_fixed) return false;
    if (!std::ranges::all_of(phase.sweeps, [](const FoldSweep& sweep) { return sweep.turns.has_value(); }))
      return false;
    for (TermId id = 0; id < std::ssize(nest.terms); ++id) {
      if (phase.is_serial(id)) return false;
    }
    return std::ranges::all_of(fold_.states, [&](const std::pair<int, int>& state) {
      if (std::ranges::count(nest.stores, state.second, &Store::tensor) != 1) return false;
      const Store& store = *std::ranges::find(nest.stores, state.second, &Store::tensor);
      const IndexSet own = store.axes & ~phase.points & ~set_of(phase.row_axes);
      return std::ranges::all_of(phase.sweeps, [&](const FoldSweep& sweep) {
        const std::vector<bool> reached = terms_in_reach(nest, sweep.roots(nest), {});
        for (TermId id = 0; id < std::ssize(nest.terms); ++id) {
          const Term& load = nest.terms[id];
          if (!reached[id] || load.kind != TermKind::Load || load.tensor != state.first) continue;
          if (load.index != store.offset || !load.operands.empty() || (own != 0 && sweep.axes != own)) return false;
        }
        return true;
      });
    });
  }

  /// Makes an axis of the counter, and moves the offsets on chip into the block's arrays. A state and its successor
  /// take turns in the halves of one array.
  void localize(FoldPhase& phase, std::size_t position, const FoldPlan& plan) const {
    Nest& nest = phase.nest;
    std::vector<Expr> row;
    row.reserve(phase.row_axes.size());
    for (const int axis : phase.row_axes) row.push_back(nest.variable(axis));
    phase.step_axis = static_cast<int>(nest.variables.size());
    phase.local_row_axis = phase.step_axis + 1;
    nest.variables.insert(nest.variables.end(), {{.extent = fold_.steps}, {.extent = plan.block_rows}});
    const Expr step = nest.variable(phase.step_axis);
    const Expr steps_before = is_step(position) ? step : position < fold_.step_begin ? 0 : fold_.steps;

    const auto move = [&](int buffer, Expr& offset) {
      offset = substitute(offset, [&](const Atom& variable) {
        return variable.kind == AtomKind::Size && variable.id == fold_.counter ? std::optional(step) : std::nullopt;
      });
      const auto elements = fold_.on_chip.find(buffer);
      if (elements == fold_.on_chip.end()) return;
      offset = offset + ((nest.variable(phase.local_row_axis) - flatten(row, fold_.rows)) * elements->second);
      for (const auto& [current, next] : fold_.states) {
        if (plan.is_private || (buffer != current && buffer != next)) continue;
        offset = offset + (mod(steps_before + (buffer == next ? 1 : 0), 2) * plan.block_rows * elements->second);
      }
    };
    for (Store& store : nest.stores) move(store.tensor, store.offset);
    // The terms keep their ids, which the sweeps hold.
    for (Term& term : nest.terms) {
      move(term.tensor, term.index);
      term.free |= nest.axes_of(term.index);
      for (const TermId operand : term.operands) term.free |= nest.terms[operand].free;
      term.free &= ~term.bound;
    }
    nest.stages.clear();
  }

  void find_early_loads(FoldPhase& phase) const {
    const Nest& nest = phase.nest;
    const std::vector<bool> is_late = late_terms(nest, kernel_);
    std::set<FoldSlot> slots;
    for (const FoldSweep& sweep : phase.sweeps) {
      const std::vector<bool> reached = terms_in_reach(nest, sweep.roots(nest), {});
      for (TermId id = 0; id < std::ssize(nest.terms); ++id) {
        if (!reached[id] || is_late[id] || nest.terms[id].kind != TermKind::Load) continue;
        if ((nest.terms[id].free & sweep.axes) == 0) {
          slots.insert({id});
          continue;
        }
        for (int turn = 0; turn < sweep.turns.value_or(0); ++turn) slots.insert({id, sweep.axes, turn});
      }
    }
    for (const FoldSlot& slot : slots) {
      (contains(nest.terms[slot.term].free, index_bit(phase.step_axis)) ? phase.fetched : phase.held).push_back(slot);
    }
  }

  /// It also gives up fetching for a phase with too many loads.
  int most_unrolled_steps(FoldPlan& plan) const {
    double terms = 0;
    i64 fetched = 0;
    for (FoldPhase& phase : std::span(plan.phases).subspan(fold_.step_begin, fold_.step_end - fold_.step_begin)) {
      if (std::ssize(phase.fetched) > kMostFetchedLoads) phase.fetched.clear();
      fetched += std::ssize(phase.fetched);
      for (const FoldSweep& sweep : phase.sweeps) {
        const auto needed = std::ranges::count(terms_in_reach(phase.nest, sweep.roots(phase.nest), {}), true);
        terms += sweep.turns ? *sweep.turns * static_cast<double>(needed) : kMostUnrolledTerms;
      }
      // A step past the last is computed too, and must find no index out of range.
      const std::vector<bool> is_late = late_terms(phase.nest, kernel_);
      for (TermId id = 0; id < std::ssize(is_late); ++id) {
        if (is_late[id] && phase.nest.terms[id].kind == TermKind::Position) return 1;
      }
    }
    int steps = kMostUnrolledSteps;
    while (steps > 1 && (steps * fetched > kMostFetchedLoads || steps * terms > kMostUnrolledTerms)) steps /= 2;
    return steps;
  }

  /// Returns whether all fits.
  bool place_values(FoldPlan& plan) const {
    const Dialect& dialect = machine_.dialect();
    plan.shared_bytes = plan.held_in_registers = 0;
    for (const auto& [buffer, elements] : fold_.on_chip) {
      if (elements.bounds().max > target_.local_bytes) return false;
      plan.shared_bytes +=
          Shared::bytes(dialect, {kernel_.buffers[buffer].dtype}, elements.bounds().max * plan.block_rows);
    }
    for (const FoldPhase& phase : plan.phases) {
      const Task task{phase.nest, kernel_, target_, kernel_.typical_sizes, machine_};
      for (const FoldSweep& sweep : phase.sweeps) {
        std::vector<ValueType> types;
        types.reserve(sweep.results.size());
        for (const TermId id : sweep.results) types.push_back({phase.nest.terms[id].dtype});
        plan.shared_bytes += Collectives::bytes_to_reduce(task, plan.threads, {.size = phase.team}, types);
      }
    }
    int registers = std::min(limits_.registers / plan.threads, kMostRegisters) - kWorkingRegisters;
    for (const FoldPhase& phase : plan.phases)
      registers -= 2 * plan.unrolled_steps * static_cast<int>(phase.fetched.size());
    if (registers < 0) return false;
    for (const FoldPhase& phase : plan.phases) {
      for (const FoldSlot& slot : phase.held) {
        const DType dtype = phase.nest.terms[slot.term].dtype;
        registers -= bits_of(dtype) > 32 ? 2 : 1;
        if (registers >= 0) {
          ++plan.held_in_registers;
        } else {
          plan.shared_bytes += Shared::bytes(dialect, {dtype}, plan.threads);
        }
      }
    }
    return plan.shared_bytes <= target_.local_bytes;
  }

  [[nodiscard]] bool exceeds_loop_trips(const FoldPlan& plan) const {
    double total = std::ceil(static_cast<double>(fold_.steps.bounds().max) / plan.unrolled_steps);
    for (std::size_t n = 0; n < plan.phases.size(); ++n) {
      const FoldPhase& phase = plan.phases[n];
      const Nest& nest = phase.nest;
      const auto count = [&](IndexSet axes, int by) { return std::ceil(static_cast<double>(most(nest, axes)) / by); };
      // For each point: of serial loops, of long functions, and of the retries in which a part of a word is stored.
      double serial = 0;
      for (TermId id = 0; id < std::ssize(nest.terms); ++id) {
        const Term& term = nest.terms[id];
        if (phase.is_serial(id)) serial += (serial + 1) * (count(term.bound, 1) + 1);
        const int cost = term.kind == TermKind::Apply ? primitive(term.op).cost : 0;
        if (cost > (term.dtype == DType::Float64 ? primitive(Op::Sqrt).cost : kTripsOfLongFunction))
          serial += kTripsOfLongFunction;
      }
      for (const Store& store : nest.stores) {
        if (bits_of(nest.terms[store.value].dtype) < 32 && !fold_.on_chip.contains(store.tensor))
          serial += target_.lanes;
      }
      double trips = phase.is_fixed ? 0 : 1;
      for (const FoldSweep& sweep : phase.sweeps) trips += joins_in_memory(phase, sweep, machine_) ? phase.team : 0;
      for (const FoldSweep& sweep : phase.sweeps)
        trips += count(sweep.axes, phase.team) * (serial + (sweep.turns ? 0 : 2));
      trips *= std::ceil(count(phase.points, 1) * plan.block_rows * phase.team / plan.threads);
      total += trips * (is_step(n) ? static_cast<double>(fold_.steps.bounds().max + plan.unrolled_steps) : 2);
    }
    return limits_.loop_trips > 0 && total > limits_.loop_trips;
  }

  const Kernel& kernel_;
  const SerialFold& fold_;
  const Target& target_;
  const Machine& machine_;
  MachineLimits limits_;
};

/// Whether there is room for two more axes, and all its work is done row by row.
bool suits_phase(const Nest& nest) {
  const auto is_plain = [&](const Term& term) { return !term.is_loop() || contains(term.free, nest.outer()); };
  const auto spans_rows = [&](const Store& store) { return contains(store.axes, nest.outer()); };
  return nest.variables.size() + 2 <= kMaxVariables && std::ranges::all_of(nest.terms, is_plain) &&
         std::ranges::all_of(nest.stores, spans_rows);
}

bool fits_bindings(const Kernel& kernel, const Target& target) {
  const auto bound = std::ssize(kernel.buffers) - std::ssize(kernel.fold->on_chip);
  return bound <= (target.max_bindings > 0 ? target.max_bindings : target.max_buffers);
}

}  // namespace

std::vector<TermId> FoldSweep::roots(const Nest& nest) const {
  std::vector<TermId> roots;
  for (const TermId id : results) std::ranges::copy(nest.terms[id].operands, std::back_inserter(roots));
  for (const int store : stores) std::ranges::copy(terms_of(nest, nest.stores[store]), std::back_inserter(roots));
  return roots;
}

bool FoldPhase::is_serial(TermId id) const {
  const auto has_it = [&](const FoldSweep& sweep) { return std::ranges::count(sweep.results, id) != 0; };
  return nest.terms[id].is_loop() && std::ranges::none_of(sweeps, has_it);
}

bool joins_in_memory(const FoldPhase& phase, const FoldSweep& sweep, const Machine& machine) {
  return std::ranges::any_of(sweep.results, [&](TermId id) {
    return phase.team > (machine.dialect().can_shuffle(phase.nest.terms[id].dtype) ? machine.limits().subgroup : 1);
  });
}

std::optional<FoldPlan> plan_fold(const Kernel& kernel, const Target& target, const Machine& machine) {
  if (!fits_bindings(kernel, target) || !std::ranges::all_of(kernel.nests, suits_phase)) return std::nullopt;
  const FoldPlanner planner(kernel, target, machine);
  std::optional<FoldPlan> best;
  for (int row_threads = 1; row_threads <= machine.limits().largest_block; row_threads *= 2) {
    for (const bool holds : {true, false}) {
      std::optional<FoldPlan> plan = planner.plan(row_threads, holds);
      if (plan && (!best || plan->us_per_step < best->us_per_step)) best = std::move(plan);
    }
  }
  return best;
}

std::optional<double> us_per_step_on_gpu(const Kernel& kernel, const Target& target, const Machine& machine) {
  const std::optional<FoldPlan> plan = plan_fold(kernel, target, machine);
  return plan && plan->us_per_step < us_in_launches(kernel, target) ? std::optional(plan->us_per_step) : std::nullopt;
}

}  // namespace fusile
