#include "backend/gpu/costs/passes.h"

#include <algorithm>
#include <cmath>

#include "nest/nest_builder.h"
#include "nest/segments.h"
#include "nest/term_tests.h"
#include "nest/traffic.h"

namespace fusile {
namespace {

// In instructions: for a thread to find its place, for a step of a loop, and for each further axis that it decodes.
constexpr double kInstructionsToStart = 20;
constexpr double kInstructionsOfStep = 2;
constexpr double kInstructionsOfDivision = 4;
// With its address.
constexpr double kInstructionsOfAccess = 3;
constexpr double kInstructionsOfPosition = 10;
constexpr double kInstructionsOfIntegerQuotient = 20;
// The table of primitives has what functions cost a CPU. A GPU has special function units, which alone are exact
// enough for 16 bits.
constexpr double kDearestFunction = 40;
constexpr double kShareOfExactFunction = 0.75;
constexpr double kShareOfShortcut = 0.25;
// One of a team's exchanges, with the operation that follows.
constexpr double kInstructionsOfExchange = 2;

// In cycles: until a thread can issue its next instruction, or has a value from the next lane, from the whole block,
// from the L2 cache and from memory.
constexpr double kInstructionLatency = 6;
constexpr double kExchangeLatency = 30;
constexpr double kBarrierLatency = 150;
constexpr double kCacheLatency = 700;
constexpr double kMemoryLatency = 1200;
// While many others wait too.
constexpr double kLoadedMemoryLatency = 1700;

// The steps of a loop that is not unrolled whole, whose loads are in flight together.
constexpr double kStepsInFlight = 4;
// Those that a thread needs besides its loads and sums.
constexpr double kRegistersToWork = 20;
// The compiler starts no more loads than fit in so many.
constexpr double kMostLoadedRegisters = 44;

std::vector<TermId> roots_of(const Nest& nest, const Chores& chores) {
  std::vector<TermId> roots = chores.roots;
  for (const int store : chores.stores) {
    std::ranges::copy(terms_of(nest, nest.stores[store]), std::back_inserter(roots));
  }
  return roots;
}

/// In order, without those that are given and the insides of loops.
std::vector<TermId> terms_to_compute(const Nest& nest, std::span<const TermId> roots, const std::vector<bool>& given) {
  std::vector<char> reached(nest.terms.size());
  for (const TermId root : roots) reached[root] = 1;
  std::vector<TermId> ids;
  for (auto id = static_cast<TermId>(nest.terms.size()); id-- > 0;) {
    if (reached[id] == 0 || (!given.empty() && given[id])) continue;
    ids.push_back(id);
    const Term& term = nest.terms[id];
    if (term.is_loop()) continue;
    for (const TermId operand : term.operands) reached[operand] = 1;
    if (nest.axes_of(term.index) == term.index.indices()) continue;
    for (const TermId position : nest.dependencies(term)) reached[position] = 1;
  }
  return ids;
}

/// But for its statistics, which are taken of the rounded values.
bool stores_halves(const Nest& nest) {
  const auto is_narrow = [&](const Store& store) { return is_half(nest.terms[store.value].dtype); };
  return std::ranges::all_of(nest.stores, [&](const Store& store) {
    return std::ranges::any_of(nest.stores, [&](const Store& other) {
      return is_narrow(other) && (&other == &store || (other.axes != store.axes && contains(other.axes, store.axes)));
    });
  });
}

IndexSet axes_in(const Box& box) {
  IndexSet axes = 0;
  for (const Stretch& stretch : box) axes |= index_bit(stretch.axis);
  return axes;
}

Box joined(Box box, const Box& more) {
  box.insert(box.end(), more.begin(), more.end());
  return box;
}

/// The rows of one block.
Box block_of_windows(const SizedNest& sized, const SlidingWindows& plan) {
  const double group = sized.setting().count(plan.places(sized.nest()).back());
  double teams = 1.0 * plan.threads / plan.team.size;
  Box box{{plan.lanes.axes.back(), std::min(group, teams) * plan.lanes.width}};
  teams = std::max(teams / group, 1.0);
  if (plan.second_axis >= 0) {
    box.push_back({plan.second_axis, std::min(teams, sized.extent(plan.second_axis))});
    teams /= box.back().points;
  }
  box.push_back({plan.rows.axis, std::min(teams * plan.rows.length, sized.extent(plan.rows.axis))});
  return box;
}

/// The places in a walk where some access does not go on evenly. Lowering joins the axes on either side of the others.
int breaks_in(const SizedNest& sized, std::span<const int> axes) {
  int breaks = 0;
  for (std::size_t inner = 1; inner < axes.size(); ++inner) {
    const auto is_broken = [&](const Access& access) {
      return access.axes != 0 &&
             access.strides[axes[inner - 1]] != access.strides[axes[inner]] * sized.extent(axes[inner]);
    };
    bool found = is_broken(sized.store(0));
    for (TermId id = 0; id < std::ssize(sized.nest().terms) && !found; ++id) found = is_broken(sized.load(id));
    breaks += found ? 1 : 0;
  }
  return breaks;
}

}  // namespace

std::vector<TermId> loads_of(const SizedNest& sized, const Chores& chores) {
  const Nest& nest = sized.nest();
  std::vector<TermId> ids = terms_to_compute(nest, roots_of(nest, chores), chores.given);
  std::erase_if(ids, [&](TermId id) { return nest.terms[id].kind != TermKind::Load; });
  return ids;
}

Course widest_course(const SizedNest& sized, const Machine& machine, std::vector<int> axes, const Chores& chores) {
  const Nest& nest = sized.nest();
  const MachineLimits limits = machine.limits();
  Course course{.axes = std::move(axes)};
  if (course.axes.empty()) return course;
  int most_lanes = limits.most_lanes;
  std::vector<const Access*> accesses;
  for (const TermId id : terms_to_compute(nest, roots_of(nest, chores), chores.given)) {
    const Term& term = nest.terms[id];
    if (!contains(term.free, index_bit(course.axes.back()))) continue;
    if (term.kind == TermKind::Load) accesses.push_back(&sized.load(id));
    if (term.kind == TermKind::Position) most_lanes = std::min(most_lanes, limits.vector_bytes / int{sizeof(i64)});
    if (!term.is_loop() || term.kind == TermKind::Segment) continue;
    // A plain reduction takes all lanes at once.
    if (term.kind != TermKind::Reduce || finds_position(term.reducer)) return course;
    for (const TermId load : loads_of(sized, {.roots = term.operands, .given = chores.given})) {
      accesses.push_back(&sized.load(load));
    }
  }
  const std::size_t loads = accesses.size();
  for (const int store : chores.stores) accesses.push_back(&sized.store(store));

  std::size_t most_vectors = 1;
  for (int lanes = limits.fewest_lanes; lanes <= most_lanes; lanes *= 2) {
    std::size_t vectors = 0;
    for (std::size_t n = 0; n < accesses.size(); ++n) {
      const Access& access = *accesses[n];
      if (!sized.is_vector(access, course.axes, lanes)) continue;
      ++vectors;
      // A few elements beside a larger load may take several accesses.
      const auto is_larger = [&](const Access* other) {
        return other->axes != access.axes && contains(other->axes, access.axes);
      };
      const bool repeats = std::ranges::any_of(std::span(accesses).first(loads), is_larger);
      if (!repeats && access.element_bytes * lanes > limits.vector_bytes) return course;
    }
    if (vectors < most_vectors) break;
    course.lanes = lanes;
    most_vectors = vectors;
  }
  return course;
}

struct PassCounter::Loop {
  /// What changes from step to step, and how often a thread takes one and enters the loop.
  IndexSet axes = 0;
  double steps = 1;
  double entries = 1;
  /// The course that has the lanes, and the axes that differ among those.
  const Course* wide = nullptr;
  IndexSet lane_axes = 0;
  /// The points that a warp is at in one step, and all those of a block.
  Box warp;
  Box block;
  Source source = Source::Anew;
  double steps_in_flight = 1;
  const SlidingWindows* windows = nullptr;

  [[nodiscard]] double times(IndexSet free) const { return entries * ((free & axes) != 0 ? steps : 1); }
  /// Of those times, the share at which a term has a new value.
  [[nodiscard]] double share(WindowUse use) const {
    return 1.0 * windows->values_in_tile(use) / windows->values_in_tile(WindowUse::Both);
  }
  [[nodiscard]] double times(const Term& term, TermId id) const {
    return times(term.free) * (windows != nullptr ? share(windows->uses[id]) : 1);
  }
  [[nodiscard]] int lanes(IndexSet free) const { return (free & lane_axes) != 0 ? wide->lanes : 1; }
};

PassCounter::PassCounter(const SizedNest& sized, const Machine& machine, Dealing dealing)
    : sized_(sized),
      nest_(sized.nest()),
      warp_(sized.setting().target.lanes),
      dealing_(std::move(dealing)),
      takes_shortcuts_(machine.dialect().has_shortcuts() && stores_halves(nest_)),
      instructions_(kInstructionsToStart +
                    (kInstructionsOfDivision * dealing_.turns * breaks_in(sized, dealing_.rows.axes))) {
  const double rows = sized.points(set_of(dealing_.rows.axes));
  demand_.blocks = std::ceil(rows / dealing_.rows.lanes / teams() / dealing_.turns);
  demand_.threads = dealing_.threads;
}

void PassCounter::add_pass(const Course& steps, const Chores& chores, Source source) {
  const auto& [rows, team, threads, turns, transposes, windows] = dealing_;
  const IndexSet axes = set_of(steps.axes);
  const double teams_in_warp = std::clamp(warp_ / team.size, team.stride, std::max(warp_, team.stride));
  const Course& wide = rows.lanes > 1 ? rows : steps;
  Loop loop{.axes = axes,
            .steps = std::ceil(sized_.points(axes) / steps.lanes / team.size),
            .entries = static_cast<double>(turns),
            .wide = &wide,
            .lane_axes = axes_in(sized_.first_points(wide.axes, wide.lanes)),
            .warp = joined(sized_.first_points(rows.axes, teams_in_warp * rows.lanes),
                           sized_.first_points(steps.axes, warp_ / teams_in_warp * steps.lanes)),
            .block = joined(windows != nullptr ? block_of_windows(sized_, *windows)
                                               : sized_.first_points(rows.axes, 1.0 * teams() * turns * rows.lanes),
                            sized_.whole(axes)),
            .source = source,
            .windows = axes != 0 ? windows : nullptr};
  const double steps_at_once = loop.windows != nullptr ? windows->taps.length : kStepsInFlight;
  loop.steps_in_flight = (source == Source::Held ? loop.steps : std::min(loop.steps, steps_at_once)) * turns;
  const double of_step = kInstructionsOfStep + (kInstructionsOfDivision * breaks_in(sized_, steps.axes));
  // A product joins its sum in the one instruction that is counted for it.
  const auto merges =
      std::ranges::count_if(chores.roots, [&](TermId id) { return !applies(nest_.terms[id], Op::Mul); });
  instructions_ += loop.times(axes) * ((of_step * (loop.windows != nullptr ? loop.share(WindowUse::Neither) : 1)) +
                                       static_cast<double>(merges * wide.lanes));
  count_terms(loop, roots_of(nest_, chores), chores.given);
  for (const int store : chores.stores)
    count_access(loop, sized_.store(store), loop.times(sized_.store(store).axes), true);
}

void PassCounter::count_terms(const Loop& pass, std::span<const TermId> roots, const std::vector<bool>& given) {
  double latency = 0;
  double registers = 0;
  double trips = 1;
  std::optional<Loop> for_all_lanes;
  if (pass.windows != nullptr) for_all_lanes.emplace(pass).lane_axes = 0;
  for (const TermId id : terms_to_compute(nest_, roots, given)) {
    const Term& term = nest_.terms[id];
    const Loop& loop = for_all_lanes && std::ranges::binary_search(pass.windows->uniform, id) ? *for_all_lanes : pass;
    if (term.is_loop()) {
      count_inner_loop(loop, id, given);
    } else if (term.kind != TermKind::Load) {
      instructions_ += loop.times(term, id) * loop.lanes(term.free) * instructions_of(term);
      if (term.kind == TermKind::Position) trips = 2;
    } else if (loop.source != Source::Registers || !contains(term.free, nest_.outer())) {
      const Access& access = sized_.load(id);
      count_access(loop, access, loop.times(access.axes) * loop.times(term, id) / loop.times(term.free), false);
      if (loop.axes != 0 && (term.free & loop.axes) == 0) continue;
      const bool is_near = loop.source == Source::Cache || !contains(term.free, nest_.outer()) ||
                           stays_in_cache(sized_.tensor(term.tensor), sized_.setting());
      if (loop.source != Source::Registers) latency = std::max(latency, is_near ? kCacheLatency : kMemoryLatency);
      registers += std::max(loop.lanes(term.free) * access.element_bytes / sizeof(float), 1.0);
    }
  }
  waiting_ += trips * latency * std::max(pass.entries * pass.steps / pass.steps_in_flight, 1.0);
  loaded_registers_ = std::max(loaded_registers_, registers * std::min(pass.steps_in_flight, kStepsInFlight));
}

void PassCounter::count_inner_loop(const Loop& outer, TermId id, const std::vector<bool>& given) {
  const Term& term = nest_.terms[id];
  Loop loop = outer;
  loop.axes = term.bound;
  loop.entries = outer.times(term.free);
  loop.steps = mean_trips(nest_, term, sized_.setting().sizes);
  loop.lane_axes &= ~term.bound;
  loop.source = Source::Anew;
  // Each step of a bisection needs the one before.
  loop.steps_in_flight = term.kind == TermKind::Search ? 1 : std::clamp(loop.steps, 1.0, kStepsInFlight);
  const auto is_bound = [&](const Stretch& stretch) { return contains(term.bound, index_bit(stretch.axis)); };
  std::erase_if(loop.warp, is_bound);
  std::erase_if(loop.block, is_bound);
  if (term.kind == TermKind::Segment) {
    // Each row has entries of its own.
    double rows = 1;
    for (const auto& [axis, points, step] : loop.block)
      rows *= contains(term.index.indices(), index_bit(axis)) ? points : 1;
    loop.block.push_back({innermost(term.bound), std::max(rows * loop.steps, 1.0)});
  } else {
    loop.block = joined(std::move(loop.block), sized_.first_points(ids_in(term.bound), loop.steps));
  }
  instructions_ += loop.entries * loop.steps * (kInstructionsOfStep + loop.lanes(term.free));
  count_terms(loop, term.operands, given);
}

void PassCounter::count_access(const Loop& loop, const Access& access, double times, bool is_store) {
  const int lanes = loop.lanes(access.axes);
  const double warp_bytes = warp_ * lanes * access.element_bytes;
  const bool is_traded = dealing_.transposes && !is_store && access.scattered == 0;
  const bool is_vector = lanes > 1 && (is_traded || sized_.is_vector(access, loop.wide->axes, lanes));
  const double accesses = is_vector ? std::ceil(lanes * access.element_bytes / kVectorBytes) : lanes;
  const double divisions = access.divisions * ((access.divided & loop.lane_axes) != 0 ? accesses : 1);
  instructions_ += times * (kInstructionsOfAccess + accesses - 1 + (kInstructionsOfDivision * divisions));

  Box at_once = loop.warp;
  for (Stretch& stretch : at_once) {
    if (is_vector || lanes == 1 || stretch.axis != loop.wide->axes.back()) continue;
    stretch = {stretch.axis, std::max(stretch.points / lanes, 1.0), lanes};
  }
  const double lines = std::min<double>(access.units_in(at_once, kLineBytes), warp_);
  lines_ += times * accesses * (is_traded ? std::min(lines, std::ceil(warp_bytes / kSectorBytes)) : lines);
  // Loads share their sectors through the L1 cache, but each store goes on by itself.
  double sectors = access.units_in(loop.block, kSectorBytes);
  if (is_traded) sectors = std::min(sectors, times * dealing_.threads / warp_ * warp_bytes / kSectorBytes);
  if (is_store) {
    const double each = std::min<double>(access.units_in(at_once, kSectorBytes), warp_ * (is_vector ? accesses : 1));
    sectors = times * (is_vector ? 1 : lanes) * each * dealing_.threads / warp_;
  }
  demand_.l2_bytes += sectors * kSectorBytes;

  const bool is_cached = stays_in_cache(sized_.tensor(access.tensor), sized_.setting());
  if (!is_store && !is_traded && access.scattered == 0 && contains(access.axes, nest_.outer())) {
    demand_.lines_waiting += access.lines_in(loop.block) *
                             (is_cached || loop.source == Source::Cache ? kCacheLatency : kLoadedMemoryLatency);
  }
  if (is_cached) return;
  const double bytes = access.units_in(sized_.whole(access.axes), kSectorBytes) * kSectorBytes;
  demand_.sector_bytes[access.tensor] += bytes;
  if (loop.source == Source::MemoryAgain && !is_store && contains(access.axes, nest_.outer())) {
    demand_.repeated_bytes += bytes;
  }
}

double PassCounter::instructions_of(const Term& term) const {
  const double words = term.dtype == DType::Int64 || term.dtype == DType::Float64 ? 2 : 1;
  switch (term.kind) {
    case TermKind::Literal: return 0;
    case TermKind::Position: return kInstructionsOfPosition;
    case TermKind::Bin: return kInstructionsOfAccess;
    case TermKind::Apply: break;
    default: return 1 + words;
  }
  if (!is_float(term.dtype) && (term.op == Op::Div || term.op == Op::Rem)) {
    return words * kInstructionsOfIntegerQuotient;
  }
  const double cost = primitive(term.op).cost;
  if (cost <= 2) return words * std::min(cost, 1.0);
  if (cost > kDearestFunction) return words * kDearestFunction;
  return words * cost * (takes_shortcuts_ ? kShareOfShortcut : kShareOfExactFunction);
}

void PassCounter::add_joins(int results, double times) {
  const double exchanges = std::log2(dealing_.team.size);
  instructions_ += times * exchanges * kInstructionsOfExchange * results * dealing_.rows.lanes;
  waiting_ += times * ((exchanges * kExchangeLatency) + (dealing_.team.span() > warp_ ? kBarrierLatency : 0));
}

Demand PassCounter::demand() const {
  Demand demand = demand_;
  // The last block may have few warps with work.
  const double threads = sized_.points(set_of(dealing_.rows.axes)) / dealing_.rows.lanes / dealing_.turns;
  const double warps = std::ceil(threads * dealing_.team.size / warp_);
  demand.instructions = warps * instructions_;
  demand.l1_lines = warps * lines_;
  demand.l2_bytes *= demand.blocks;
  demand.latency = waiting_ + (kInstructionLatency * instructions_);
  demand.registers = kRegistersToWork + std::max(held_registers_, std::min(loaded_registers_, kMostLoadedRegisters));
  return demand;
}

}  // namespace fusile
