#include "backend/gpu/costs/rows.h"

#include <algorithm>
#include <cmath>
#include <set>

#include "backend/gpu/rows/team_choice.h"
#include "nest/nest_builder.h"
#include "nest/segments.h"
#include "nest/traffic.h"
#include "nest/transforms.h"

namespace fusile {
namespace {

// A map transposes the loads whose neighbours lie so many elements apart, in runs at least as long.
constexpr double kShortestTradedRun = 16;
// Of a thread, for the loads of its row.
constexpr double kMostHeldRegisters = 72;
constexpr double kMostHeldSteps = 16;
// Of the L2 cache that `Target::cached_tensor_bytes` stands for, what the rows under way may take.
constexpr double kCachesOfRowsUnderWay = 2;
// Sparse rows are dealt out by their entries: so many vectors to a thread, until the GPU is full. A block searches for
// its rows, and then waits for their offsets, their positions and their elements.
constexpr double kVectorsOfSparseThread = 16;
constexpr double kCyclesOfSparseBlock = 5000;
// The points of a transform that a thread holds. They are independent, so it waits less than other threads do.
constexpr double kPointsOfThread = 16;
constexpr double kWaitsOfTransform = 0.4;
// So are the sums of a run of windows, which with their lines take this many registers.
constexpr double kWaitsOfWindows = 0.5;
constexpr double kRegistersOfWindows = 80;

// A team that goes down long columns to store them has fewer loads under way. Fitted to batch norms, from this size on.
constexpr double kWaitsOfStoredColumns = 2.5;
constexpr double kBytesOfStoredColumns = 1 << 20;

bool lies_across(const SizedNest& sized, const Access& load, int along) {
  return std::fabs(load.strides[along]) >= kShortestTradedRun &&
         load.runs_in(sized.whole(load.axes), 2 * load.element_bytes).bytes >= kShortestTradedRun * load.element_bytes;
}

/// A stage that the stores need.
struct RowPass {
  const Stage* stage;
  Chores chores;
  Course steps;
};

std::vector<RowPass> passes_for(const Nest& nest, const std::vector<int>& stores) {
  std::vector<TermId> roots;
  for (const int store : stores) std::ranges::copy(terms_of(nest, nest.stores[store]), std::back_inserter(roots));
  const std::vector<bool> needed = needed_terms(nest, roots);
  std::vector<RowPass> passes;
  for (std::size_t position = 0; position < nest.stages.size(); ++position) {
    const Stage& stage = nest.stages[position];
    if (stage.kind == StageKind::Contract) continue;
    Chores chores = chores_of(nest, position);
    std::erase_if(chores.stores, [&](int store) { return std::ranges::count(stores, store) == 0; });
    if (!chores.stores.empty() || std::ranges::any_of(stage.results, [&](TermId id) { return needed[id]; })) {
      passes.push_back({&stage, std::move(chores)});
    }
  }
  return passes;
}

/// Whether the pass sums exponentials, which the one that finds their max can do on its way.
bool runs_along(const Nest& nest, std::span<const RowPass> passes, std::size_t position) {
  const auto reduces = [&](const RowPass& pass, Reducer reducer) {
    return pass.stage->kind == StageKind::Reduce &&
           std::ranges::all_of(pass.stage->results, [&](TermId id) { return nest.terms[id].reducer == reducer; });
  };
  return position > 0 && reduces(passes[position], Reducer::Sum) && reduces(passes[position - 1], Reducer::Max);
}

class RowPricer {
 public:
  RowPricer(const SizedNest& sized, const Machine& machine, const std::vector<int>& stores, bool is_alone)
      : sized_(sized), nest_(sized.nest()), machine_(machine), passes_(passes_for(nest_, stores)) {
    shape_.is_alone = is_alone;
    for (const Term& term : nest_.terms) {
      if (!term.is_loop() || contains(nest_.outer(), term.free)) continue;
      shape_.serial_trips = std::max(shape_.serial_trips, sized.points(term.bound));
    }
    nest_.lane_axis >= 0 ? lay_lanes_across_rows() : lay_lanes_along_rows();
    shape_.rows = sized.points(nest_.outer()) / rows_.lanes;
    for (const RowPass& pass : passes_) shape_.steps = std::max(shape_.steps, steps_of(pass));
    std::set<TermId> loads;
    int visits = 0;
    for (std::size_t position = 0; position < passes_.size(); ++position) {
      const RowPass& pass = passes_[position];
      if (2 * steps_of(pass) > shape_.steps && !runs_along(nest_, passes_, position)) ++visits;
      for (const TermId id : loads_of(sized, pass.chores)) {
        const IndexSet free = nest_.terms[id].free;
        if (!contains(free, nest_.outer()) || (free & pass.stage->axes) == 0 || !loads.insert(id).second) continue;
        row_bytes_ += sized.points(pass.stage->axes) * rows_.lanes * sized.load(id).element_bytes;
        shape_.load_bytes = std::min(shape_.load_bytes,
                                     static_cast<int>(sized.load(id).element_bytes) * rows_.lanes * pass.steps.lanes);
        shape_.interleaved = shape_.interleaved || interleaves(pass, sized.load(id));
      }
    }
    shape_.loads = static_cast<int>(loads.size());
    shape_.revisits = visits > 1;
  }

  Demand run() && {
    const Target& target = sized_.setting().target;
    const Team team =
        nest_.has_stage(StageKind::Transform) ? team_of_transforms() : choose_team(shape_, target, machine_.limits());
    const int threads = threads_for(team, shape_, target, machine_.limits());
    PassCounter counter(sized_, machine_, {.rows = rows_, .team = team, .threads = threads});
    const double registers = row_bytes_ / team.size / sizeof(float);
    const bool is_held = registers <= kMostHeldRegisters && shape_.steps <= kMostHeldSteps * team.size;
    if (is_held) counter.hold_registers(registers);
    const double under_way = std::min(shape_.rows, 1.0 * kThreadsOfWorker * target.workers / team.size) * row_bytes_;
    const bool is_cached = under_way <= kCachesOfRowsUnderWay * static_cast<double>(target.cached_tensor_bytes);

    std::set<TermId> read;
    for (std::size_t position = 0; position < passes_.size(); ++position) {
      const auto& [stage, chores, steps] = passes_[position];
      bool is_new = false;
      for (const TermId id : loads_of(sized_, chores)) {
        if (contains(nest_.terms[id].free, nest_.outer() | stage->axes)) is_new = read.insert(id).second || is_new;
      }
      const Source again = is_held || runs_along(nest_, passes_, position) ? Source::Registers
                           : is_cached                                     ? Source::Cache
                                                                           : Source::MemoryAgain;
      counter.add_pass(steps, chores, is_new ? (is_held ? Source::Held : Source::Anew) : again);
      if (stage->kind == StageKind::Store) continue;
      counter.add_joins(static_cast<int>(stage->results.size()));
      if (stage->kind != StageKind::Transform) continue;
      const double butterflies = butterfly_work(nest_, *stage, sized_.setting()).instructions;
      counter.add_instructions(butterflies * target.lanes / shape_.rows / team.size);
    }
    Demand demand = counter.demand();
    if (nest_.has_stage(StageKind::Transform)) demand.latency *= kWaitsOfTransform;
    const auto stores_long_columns = [&](const RowPass& pass) {
      return pass.stage->kind == StageKind::Store && steps_of(pass) > kMostHeldSteps * team.size;
    };
    const bool is_large = shape_.rows * row_bytes_ >= kBytesOfStoredColumns;
    if (nest_.lane_axis >= 0 && is_large && std::ranges::any_of(passes_, stores_long_columns))
      demand.latency *= kWaitsOfStoredColumns;
    return demand;
  }

 private:
  [[nodiscard]] double steps_of(const RowPass& pass) const {
    return sized_.points(pass.stage->axes) / pass.steps.lanes;
  }

  void lay_lanes_across_rows() {
    Chores all{.given = passes_.back().chores.given};
    for (RowPass& pass : passes_) {
      pass.steps = {.axes = sized_.in_memory_order(pass.stage->axes)};
      std::ranges::copy(pass.chores.roots, std::back_inserter(all.roots));
      std::ranges::copy(pass.chores.stores, std::back_inserter(all.stores));
    }
    rows_ = widest_course(sized_, machine_, sized_.in_memory_order(nest_.outer(), nest_.lane_axis), all);
    rows_.lanes = std::min(rows_.lanes, most_rows_of_team(nest_, nest_.lane_axis, sized_.setting().sizes));
    shape_.interleaved = true;
  }

  /// Passes over the same axes share their lanes, so that a thread meets the same points in each.
  void lay_lanes_along_rows() {
    rows_ = {.axes = sized_.in_memory_order(nest_.outer())};
    std::map<IndexSet, Chores> shared;
    for (const RowPass& pass : passes_) {
      Chores& chores = shared[pass.stage->axes];
      if (chores.given.empty()) chores.given = pass.chores.given;
      for (const TermId id : pass.stage->results) chores.given[id] = true;
      std::ranges::copy(pass.chores.roots, std::back_inserter(chores.roots));
      std::ranges::copy(pass.chores.stores, std::back_inserter(chores.stores));
    }
    std::map<IndexSet, Course> courses;
    for (RowPass& pass : passes_) {
      const IndexSet axes = pass.stage->axes;
      const auto [course, is_new] = courses.try_emplace(axes);
      if (is_new) {
        course->second =
            widest_course(sized_, machine_, sized_.in_memory_order(axes, pass.stage->lane_axis), shared[axes]);
      }
      pass.steps = course->second;
      if (pass.stage->kind == StageKind::Transform) pass.steps.lanes = 1;  // It reads its points one by one.
    }
  }

  /// Whether memory goes on with the next row after a short run of the pass, as in a group of a few channels.
  [[nodiscard]] bool interleaves(const RowPass& pass, const Access& load) const {
    const Access::Runs runs = load.runs_in(sized_.whole(pass.stage->axes), 0);
    const double run = runs.bytes / load.element_bytes;
    return runs.count > 1 && run < kCoalescedThreads * pass.steps.lanes && !rows_.axes.empty() &&
           load.strides[rows_.axes.back()] == run;
  }

  [[nodiscard]] Team team_of_transforms() const {
    double longest = 1;
    for (const RowPass& pass : passes_) {
      if (pass.stage->kind == StageKind::Transform) longest = std::max(longest, sized_.points(pass.stage->axes));
    }
    return {.size = static_cast<int>(std::clamp<double>(longest / kPointsOfThread, 1, kBlockThreads))};
  }

  const SizedNest& sized_;
  const Nest& nest_;
  const Machine& machine_;
  std::vector<RowPass> passes_;
  Course rows_;
  RowShape shape_;
  /// Of the loads that differ from row to row.
  double row_bytes_ = 0;
};

}  // namespace

Chores chores_of(const Nest& nest, std::size_t stage) {
  const Sweep sweep = sweep_of(nest, nest.stages[stage]);
  // What is kept is among what the results need.
  const auto kept = static_cast<std::ptrdiff_t>(nest.stages[stage].kept.size());
  return {{sweep.roots.begin() + kept, sweep.roots.end()}, sweep.stores, on_chip_before(nest, stage)};
}

Demand demand_of_map(const SizedNest& sized, const Machine& machine, const std::vector<int>& stores) {
  const Nest& nest = sized.nest();
  const Chores chores{.stores = stores};
  const IndexSet axes = nest.stores[stores.front()].axes | nest.outer();
  Dealing dealing{.rows = widest_course(sized, machine, sized.in_memory_order(axes), chores)};
  const double written = sized.store(stores.front()).runs_in(sized.whole(axes), 0).bytes;
  const bool may_transpose = written >= kShortestTradedRun * sized.store(stores.front()).element_bytes && axes != 0 &&
                             std::ranges::none_of(nest.terms, &Term::is_loop);
  double widest = 0;
  for (const TermId id : loads_of(sized, chores)) {
    widest = std::max(widest, sized.load(id).element_bytes * dealing.rows.lanes);
    if (may_transpose && lies_across(sized, sized.load(id), dealing.rows.axes.back())) dealing.transposes = true;
  }
  // A thread takes further steps until it has a whole vector in flight, as long as that leaves the GPU full.
  const double spare = sized.points(axes) / dealing.rows.lanes / (kThreadsOfWorker * sized.setting().target.workers);
  if (widest > 0) dealing.turns = static_cast<int>(std::max(std::min(kVectorBytes / widest, spare), 1.0));

  PassCounter counter(sized, machine, std::move(dealing));
  counter.add_pass({}, chores);
  return counter.demand();
}

Demand demand_of_rows(const SizedNest& sized, const Machine& machine, const std::vector<int>& stores, bool is_alone) {
  return RowPricer(sized, machine, stores, is_alone).run();
}

Demand demand_of_windows(const SizedNest& sized, const Machine& machine, const SlidingWindows& plan) {
  const Nest& nest = sized.nest();
  std::vector<int> axes = ids_in(nest.outer());
  for (const int inner : {plan.rows.axis, plan.second_axis, plan.lanes.axes.back()}) {
    std::ranges::stable_partition(axes, [&](int axis) { return axis != inner; });
  }
  PassCounter counter(sized, machine,
                      {.rows = {std::move(axes), plan.lanes.width},
                       .team = plan.team,
                       .threads = plan.threads,
                       .turns = plan.rows.length,
                       .windows = &plan});
  counter.hold_registers(kRegistersOfWindows);
  counter.add_pass({sized.in_memory_order(nest.stages.front().axes)}, chores_of(nest, 0));
  counter.add_joins(static_cast<int>(nest.stages.front().results.size()), plan.rows.length);
  for (std::size_t stage = 1; stage < nest.stages.size(); ++stage) counter.add_pass({}, chores_of(nest, stage));
  Demand demand = counter.demand();
  demand.latency *= kWaitsOfWindows;
  demand.lines_waiting = 0;
  return demand;
}

Demand demand_of_whole_rows(const SizedNest& sized, const Machine& machine, const Demand& scheduled) {
  const Nest& nest = sized.nest();
  const IndexSet along = nest.stores.front().axes & ~nest.rows;
  const double each = std::min<double>(scheduled.blocks * scheduled.threads / sized.points(nest.rows), kBlockThreads);
  const Team team{.size = static_cast<int>(std::bit_floor(static_cast<unsigned>(std::max(each, 1.0))))};
  PassCounter counter(sized, machine, {.rows = {sized.in_memory_order(nest.rows, nest.lane_axis)}, .team = team});
  counter.add_pass({ids_in(along)}, {.stores = {0}});
  if (nest.scan) counter.add_joins(1, std::ceil(sized.points(along) / team.size));
  Demand demand = counter.demand();
  demand.blocks = scheduled.blocks;
  demand.shared_bytes = scheduled.shared_bytes;
  demand.ranked_cycles = scheduled.ranked_cycles;
  return demand;
}

Demand demand_of_segments(const SizedNest& sized, const Machine& machine) {
  const Nest& nest = sized.nest();
  const auto segment = std::ranges::find(nest.terms, TermKind::Segment, &Term::kind);
  const Chores combining{.roots = {static_cast<TermId>(segment - nest.terms.begin())}};
  const Chores reading{.roots = {segment->operands.front()}};
  const Course features = widest_course(sized, machine, sized.in_memory_order(segment->free & ~nest.outer()), reading);
  const double vectors = std::min<double>(sized.points(set_of(features.axes)) / features.lanes, kBlockThreads);
  const Team team{.size = static_cast<int>(std::bit_floor(static_cast<unsigned>(vectors)))};
  PassCounter counter(sized, machine, {.rows = {ids_in(nest.outer())}, .team = team});
  counter.add_pass(features, combining);
  for (std::size_t position = 0; position < nest.stages.size(); ++position) {
    if (nest.stages[position].kind == StageKind::Contract) continue;
    Chores chores = chores_of(nest, position);
    chores.given[combining.roots.front()] = true;
    counter.add_pass(widest_course(sized, machine, sized.in_memory_order(nest.stages[position].axes), chores), chores);
  }
  Demand demand = counter.demand();
  const Target& target = sized.setting().target;
  const double gathered = sized.points((segment->free | segment->bound) & ~segment->index.indices()) / features.lanes;
  const double shares = std::ceil(gathered / kBlockThreads / kVectorsOfSparseThread);
  demand.blocks = std::min<double>(std::max(shares, demand.blocks), target.workers);
  demand.latency = kCyclesOfSparseBlock;
  for (const Term& term : nest.terms) {
    if (term.kind != TermKind::Contract) continue;
    // Rows that one tile cannot hold are combined again for each tile of the product's columns.
    if (sized.points(term.bound) > target.segment_columns) {
      demand.l2_bytes *= std::ceil(sized.points(term.free & ~nest.outer()) / target.segment_columns);
    }
    demand.ranked_cycles += 2 * sized.points(term.free | term.bound) * cycles_per_us(target) /
                            (flops_per_us_of(term, target) * target.workers);
  }
  // Few blocks fit on a multiprocessor, and they store only between their gathers: at half the memory's rate.
  for (int store = 0; store < std::ssize(nest.stores); ++store) {
    demand.repeated_bytes += sized.points(nest.stores[store].axes) * sized.store(store).element_bytes;
  }
  return demand;
}

}  // namespace fusile
