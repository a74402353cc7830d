#include "backend/gpu/rows/sliding_windows.h"

#include <algorithm>

#include "backend/gpu/collectives.h"
#include "backend/gpu/loops.h"
#include "backend/gpu/machine.h"
#include "backend/gpu/steps.h"
#include "nest/expressions.h"

namespace fusile {
namespace {

// A window with so few taps needs the loads of all its lines in flight.
constexpr i64 kMostUnrolledTaps = 9;
constexpr int kMostGuardedLanes = 4;
// With these, a thread has the registers to start all the loads of a tile at once.
constexpr int kResidentSlidingThreads = 512;
// From so many launches on, a larger L1 cache gains more than an early start does.
constexpr double kLaunchesOfRereading = 4;

class WindowWriter {
 public:
  WindowWriter(const Task& task, const SlidingWindows& plan, Part& part)
      : task_(task), nest_(task.nest), plan_(plan), part_(part), pass_(nest_.stages.front()), top_(task, part) {}

  void write() {
    Scope& scope = top_.scope;
    const std::vector<Expr> places = plan_.places(nest_);
    const int teams = part_.threads / plan_.team.size;
    const Expr wanted = (top_.block * teams) + plan_.team.number(top_.thread);
    const std::vector<Expr> place = unflatten(declare_row(scope, wanted, product(places), teams), places);
    for (const Expr& digit : place) scope.index(digit);
    IndexSet others = nest_.outer() & ~(set_of(plan_.lanes.axes) | index_bit(plan_.rows.axis));
    if (plan_.second_axis >= 0) {
      others &= ~index_bit(plan_.second_axis);
      scope.bind(std::array{plan_.second_axis}, place[3]);
    }
    scope.bind(ids_in(others), place[0]);
    lane_step_ = (place[1] * places[4]) + place[4];
    first_row_ = place[2] * plan_.rows.length;

    start_sums();
    const Expr member = plan_.team.member(top_.thread);
    write_tiles(member);
    join_sums();
    write_within_rounded(scope, wanted, product(places), teams, [&](Scope& own) {
      write_within(own, {{member, 1}}, [&](const Scope& first) { write_stores(first); });
    });
  }

 private:
  [[nodiscard]] const Expr& extent_of_rows() const { return nest_.variables[plan_.rows.axis].extent; }

  /// Past the end of its axis, the run repeats the last row.
  void go_to_row(Scope& scope, const Expr& row) const {
    const bool is_whole = exact_div(extent_of_rows(), plan_.rows.length).has_value();
    scope.bind(std::array{plan_.rows.axis}, is_whole ? first_row_ + row : min(first_row_ + row, extent_of_rows() - 1));
  }

  void go_to(Scope& scope, const Expr& row, const Expr& tap) const {
    go_to_row(scope, row);
    scope.bind(std::array{plan_.taps.axis}, first_tap_ + tap);
  }

  /// The first row that meets this value of a term, and its tap. If that row is past the end, no row needs the value.
  [[nodiscard]] std::pair<int, int> point_of(WindowUse use, int value) const {
    if (use == WindowUse::Row) return {value, 0};
    if (use == WindowUse::Tap) return {0, value};
    const WindowRun& rows = plan_.rows;
    const WindowRun& taps = plan_.taps;
    if (rows.step == 1) {
      const int tap = std::min(value / taps.step, taps.length - 1);
      return {value - (tap * taps.step), tap};
    }
    const int row = std::max(value - taps.length + rows.step, 0) / rows.step;
    return {row, value - (row * rows.step)};
  }

  [[nodiscard]] Expr value_at(WindowUse use, const Expr& row, const Expr& tap) const {
    if (use == WindowUse::Slides) return (row * plan_.rows.step) + (tap * plan_.taps.step);
    return use == WindowUse::Row ? row : tap;
  }

  void start_sums() {
    Scope& scope = top_.scope;
    for (const TermId id : pass_.results) {
      const Work::Lanes identity = start_lanes(scope, id, plan_.lanes.width);
      const std::string name =
          scope.declare_variable({identity.dtype, plan_.lanes.width}, fmt::format("run{}", id), {plan_.rows.length});
      sums_[id] = {name + "[at]", identity.dtype};
      write_unrolled(scope, "at", plan_.rows.length,
                     [&] { part_.code.line("{} = {};", sums_[id].name, identity.name); });
    }
  }

  /// The terms that several points of a tile share, as far as each point has to be given them.
  [[nodiscard]] std::map<WindowUse, std::vector<TermId>> shared_terms() const {
    std::vector<bool> is_shared(nest_.terms.size());
    for (std::size_t id = 0; id < is_shared.size(); ++id) is_shared[id] = plan_.uses[id] != WindowUse::Both;
    const std::vector<bool> reached = terms_in_reach(nest_, sums_work().roots(nest_), is_shared);
    std::map<WindowUse, std::vector<TermId>> shared;
    for (TermId id = 0; id < std::ssize(reached); ++id) {
      if (reached[id] && is_shared[id] && plan_.uses[id] != WindowUse::Neither) shared[plan_.uses[id]].push_back(id);
    }
    return shared;
  }

  [[nodiscard]] Work sums_work() const {
    Work work;
    for (const auto& [id, sum] : sums_) {
      work.reductions.push_back({id, sum.name + (plan_.lanes.width > 1 ? "[lane]" : "[0]")});
    }
    return work;
  }

  void write_tiles(const Expr& member) {
    const IndexSet lines = pass_.axes & ~index_bit(plan_.taps.axis);
    const std::array counts{nest_.extent(lines), floor_div(nest_.variables[plan_.taps.axis].extent, plan_.taps.length)};
    // With the guards of a last run that is not whole, the loads of all tiles no longer fit in the registers.
    const bool is_short = nest_.extent(pass_.axes).bounds().max <= kMostUnrolledTaps &&
                          (plan_.lanes.width <= kMostGuardedLanes || exact_div(extent_of_rows(), plan_.rows.length));
    Scope scope = top_.scope;
    const std::vector<Expr> place = unflatten(
        open_loop(scope, Column, "tile", member, product(counts), plan_.team.size, is_short ? kUnrollWholly : 1),
        counts);
    scope.bind(ids_in(lines), place[0]);
    first_tap_ = place[1] * plan_.taps.length;

    scope.hoist(sums_work().roots(nest_),
                index_bit(plan_.rows.axis) | index_bit(plan_.taps.axis) | set_of(plan_.lanes.axes));
    std::map<TermId, Work::Lanes> arrays;
    for (const auto& [use, terms] : shared_terms()) arrays.merge(write_shared(scope, use, terms));
    write_unrolled(scope, InTile, "tap", plan_.taps.length, [&](const Scope& at_tap, const Expr& tap) {
      write_unrolled(at_tap, Batch, "at", plan_.rows.length, [&](Scope& inside, const Expr& row) {
        go_to(inside, row, tap);
        Work work = sums_work();
        for (const auto& [id, array] : arrays) {
          const std::string value = inside.index(value_at(plan_.uses[id], row, tap));
          work.inputs[id] = {fmt::format("{}[{}]", array.name, value), array.dtype};
        }
        write_step(inside, plan_.lanes, lane_step_, work);
      });
    });
    part_.code.close();
  }

  /// Computes each value that the terms have in the tile, and returns the arrays of those.
  std::map<TermId, Work::Lanes> write_shared(Scope scope, WindowUse use, const std::vector<TermId>& terms) const {
    const int count = plan_.values_in_tile(use);
    std::map<TermId, Work::Lanes> arrays;
    for (const TermId id : terms) {
      const DType dtype = scope.dialect().lane_type(nest_.terms[id].dtype);
      arrays[id] = {scope.declare_variable({dtype, plan_.lanes.width}, fmt::format("line{}", id), {count}), dtype};
    }
    // One by one, so that the simplifier drops the guards of those that cannot lie in the padding.
    for (int value = 0; value < count; ++value) {
      const auto [row, tap] = point_of(use, value);
      go_to(scope, row, tap);
      Work work;
      for (const auto& [id, array] : arrays) work.outputs[id] = {fmt::format("{}[{}]", array.name, value), array.dtype};
      write_step(scope, plan_.lanes, lane_step_, work);
    }
    return arrays;
  }

  void join_sums() const {
    if (plan_.team.size == 1) return;
    Collectives collectives(task_, part_, Scratch::Use::InLoop);
    for (const auto& [id, sum] : sums_) {
      write_unrolled(top_.scope, "at", plan_.rows.length, [&, id = id, sum = sum] {
        collectives.reduce(top_.scope, plan_.team, {sum.name, {sum.dtype, plan_.lanes.width}},
                           combiner_of(nest_.terms[id].reducer));
      });
    }
  }

  void write_stores(const Scope& scope) const {
    Work work = all_stores(nest_);
    work.inputs = sums_;
    write_unrolled(scope, Batch, "at", plan_.rows.length, [&](Scope& at_row, const Expr& row) {
      write_within_rounded(at_row, first_row_ + row, extent_of_rows(), plan_.rows.length, [&](Scope& inside) {
        inside.bind(std::array{plan_.rows.axis}, first_row_ + row);
        write_step(inside, plan_.lanes, lane_step_, work);
      });
    });
  }

  const Task& task_;
  const Nest& nest_;
  const SlidingWindows& plan_;
  Part& part_;
  const Stage& pass_;
  PartScope top_;
  Expr lane_step_;
  Expr first_row_;
  Expr first_tap_;
  /// By reduction, its vector for the row `at`.
  std::map<TermId, Work::Lanes> sums_;
};

/// Whether fetching each thread's elements from the L2 cache would take longer than a few launches.
bool rereads_much(const Task& task, const SlidingWindows& plan) {
  const Nest& nest = task.nest;
  double bytes = 0;
  for (TermId id = 0; id < std::ssize(nest.terms); ++id) {
    if (nest.terms[id].kind != TermKind::Load || plan.uses[id] != WindowUse::Slides) continue;
    bytes += task.points(nest.terms[id].free) * static_cast<double>(bytes_of(nest.terms[id].dtype));
  }
  bytes *= 1.0 * plan.values_in_tile(WindowUse::Slides) / plan.values_in_tile(WindowUse::Both);
  return bytes > kLaunchesOfRereading * task.target.launch_us * task.target.cache_bytes_per_us;
}

}  // namespace

Schedule schedule_sliding_windows(const Task& task, const SlidingWindows& plan) {
  const ValueType sums{DType::Float32, plan.lanes.width};
  return {.part = {.kind = PartKind::Reduce,
                   .blocks = ceil_div(product(plan.places(task.nest)), plan.threads / plan.team.size),
                   .shared_bytes = Collectives::bytes_to_reduce(task, plan.threads, plan.team, std::span(&sums, 1)),
                   .threads = plan.threads,
                   .resident_blocks = kResidentSlidingThreads / plan.threads,
                   .needs_cache = rereads_much(task, plan)},
          .write = [task, plan](Part& part) {
            begin_writing(part, fmt::format("Sliding windows over {} rows, {} x {} to a team of {}.",
                                            to_string(task.nest.extent(task.nest.outer())), plan.rows.length,
                                            plan.lanes.width, plan.team.size));
            WindowWriter(task, plan, part).write();
          }};
}

}  // namespace fusile
