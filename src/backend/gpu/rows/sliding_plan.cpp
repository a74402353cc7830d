// Finds the axes along which windows overlap, and sizes a thread's tile of them.
#include <algorithm>
#include <cmath>

#include "backend/gpu/machine.h"
#include "backend/gpu/rows/sliding_windows.h"
#include "nest/term_tests.h"

namespace fusile {
namespace {

// A thread's registers hold so many sums, and as many values of its taps.
constexpr int kSumsOfThread = 32;
constexpr int kLongestRun = 8;
// Where loops are unrolled by repeating their text.
constexpr int kLongestRepeatedRun = 4;
// A window up to this long is taken whole, unless it divides into runs of some length.
constexpr int kShortestRunOfTaps = 4;
constexpr int kLongestWholeWindow = 32;
// A tile must spare this share of the loads.
constexpr double kLeastSavedShare = 0.2;
// With fewer for each multiprocessor, shorter runs and more threads are faster.
constexpr int kFewestSlidingThreads = 256;
// Small blocks fill what the registers leave of a multiprocessor.
constexpr int kSlidingBlock = 128;
// The members of a team each have at least so many tiles.
constexpr double kFewestTilesOfMember = 8;
// The steps along the lanes that neighbouring threads take: whole cache lines, or halves.
constexpr std::array kStepsOfLaneGroup{16, 8};

bool is_one_pass_over_windows(const Nest& nest) {
  if (nest.lane_axis < 0 || nest.stages.empty() || nest.sorts || nest.scan ||
      nest.stages.front().kind != StageKind::Reduce)
    return false;
  const Stage& pass = nest.stages.front();
  const auto is_apart = [](const Term& term) {
    return term.kind == TermKind::Position || (term.kind == TermKind::Reduce && finds_position(term.reducer));
  };
  const auto stores_rows = [](const Stage& stage) { return stage.kind == StageKind::Store && stage.axes == 0; };
  return std::ranges::count_if(nest.terms, &Term::is_loop) == std::ssize(pass.results) &&
         std::ranges::none_of(nest.terms, is_apart) &&
         std::ranges::all_of(std::span(nest.stages).subspan(1), stores_rows);
}

/// The pairs of a row axis and a reduced axis along which some load moves alike. Their lengths are still one.
std::vector<std::array<WindowRun, 2>> overlapping_axes(const Task& task) {
  const Nest& nest = task.nest;
  std::vector<std::array<WindowRun, 2>> pairs;
  for (const Term& load : nest.terms) {
    if (load.kind != TermKind::Load) continue;
    for (const int tap : ids_in(load.free & nest.stages.front().axes)) {
      const std::optional<Expr> of_tap = nest.stride(load.index, tap);
      for (const int row : ids_in(of_tap ? load.free & nest.outer() : 0)) {
        const std::optional<Expr> of_row = nest.stride(load.index, row);
        if (!of_row || std::min(task.typical(*of_row), task.typical(*of_tap)) <= 0) continue;
        const double ratio = task.typical(*of_row) / task.typical(*of_tap);
        if (std::max(ratio, 1 / ratio) > kLongestWholeWindow) continue;
        const int row_step = std::max(static_cast<int>(ratio), 1);
        const int tap_step = std::max(static_cast<int>(std::round(1 / ratio)), 1);
        if (*of_row * tap_step == *of_tap * row_step) pairs.push_back({{{row, 1, row_step}, {tap, 1, tap_step}}});
      }
    }
  }
  return pairs;
}

std::vector<WindowUse> uses_of_terms(const Nest& nest, const WindowRun& rows, const WindowRun& taps) {
  std::vector<WindowUse> uses;
  uses.reserve(nest.terms.size());
  for (const Term& term : nest.terms) {
    const bool has_row = contains(term.free, index_bit(rows.axis));
    const bool has_tap = contains(term.free, index_bit(taps.axis));
    if (!has_row || !has_tap) {
      uses.push_back(has_row ? WindowUse::Row : has_tap ? WindowUse::Tap : WindowUse::Neither);
      continue;
    }
    const std::optional<Expr> of_row = nest.stride(term.index, rows.axis);
    const std::optional<Expr> of_tap = nest.stride(term.index, taps.axis);
    const auto follows = [&](TermId id) { return uses[id] == WindowUse::Slides || uses[id] == WindowUse::Neither; };
    const bool slides =
        of_row && of_tap && *of_row * taps.step == *of_tap * rows.step && std::ranges::all_of(term.operands, follows);
    uses.push_back(slides ? WindowUse::Slides : WindowUse::Both);
  }
  return uses;
}

int run_of_taps(const Expr& extent) {
  int length = kLongestRun;
  while (!exact_div(extent, length)) --length;
  const i64 whole = extent.as_constant().value_or(0);
  return length < kShortestRunOfTaps && whole > 0 && whole <= kLongestWholeWindow ? static_cast<int>(whole) : length;
}

/// The work of the whole pass and of the stores, from which the lanes follow.
Work all_of_pass(const Nest& nest) {
  Work all = all_stores(nest);
  for (const TermId id : nest.stages.front().results) {
    all.reductions.push_back({.term = id});
    all.inputs[id] = {};
  }
  return all;
}

class SlidingPlanner {
 public:
  explicit SlidingPlanner(const Task& task) : task_(task), nest_(task.nest), limits_(task.machine.limits()) {}

  /// The plan with the least loads for each point, if any run spares enough.
  std::optional<SlidingWindows> along(WindowRun rows, WindowRun taps, int lane_axis) const {
    taps.length = run_of_taps(nest_.variables[taps.axis].extent);
    if (rows.step >= taps.length) return std::nullopt;
    const auto sums = static_cast<int>(kSumsOfThread / nest_.stages.front().results.size());
    const int most_lanes = std::max(kSumsOfThread / taps.length, limits_.fewest_lanes);
    SlidingWindows plan{.rows = rows,
                        .taps = taps,
                        .uses = uses_of_terms(nest_, rows, taps),
                        .lanes = lanes_along(lane_axis, most_lanes)};
    plan.uniform = LaneAnalysis(nest_, plan.lanes, all_of_pass(nest_)).uniform;
    const int longest = std::min({sums / plan.lanes.width, std::max(limits_.unrolled_turns, kLongestRepeatedRun),
                                  static_cast<int>(std::min<double>(task_.points(index_bit(rows.axis)), kLongestRun))});
    std::optional<SlidingWindows> best;
    for (int length = taps.step + 1; length <= longest; ++length) {
      plan.rows.length = length;
      if (!deal_out(plan) || loads_per_point(plan) > 1 - kLeastSavedShare) continue;
      if (!best || work_per_point(plan) < work_per_point(*best)) best = plan;
    }
    return best;
  }

  /// In conversions and multiplications, with those of the rows that fill up the last run.
  [[nodiscard]] double work_per_point(const SlidingWindows& plan) const {
    const double extent = task_.points(index_bit(plan.rows.axis));
    const double padded = std::ceil(extent / plan.rows.length) * plan.rows.length;
    return (1 + (2 * (loads_per_point(plan) + (1.0 / plan.rows.length)))) * padded / extent;
  }

 private:
  /// Fewer than the `most`, if all of them then read the same element, as the outputs of a narrow group do.
  [[nodiscard]] Walk lanes_along(int axis, int most) const {
    const Work work = all_of_pass(nest_);
    Walk widest = plan_walk(task_, {axis}, work, most);
    for (Walk walk = widest; walk.width > 1; walk = plan_walk(task_, {axis}, work, walk.width / 2)) {
      const auto is_shared_load = [&](TermId id) {
        const Term& term = nest_.terms[id];
        return term.kind == TermKind::Load && contains(term.free, nest_.outer() | nest_.stages.front().axes);
      };
      if (std::ranges::any_of(LaneAnalysis(nest_, walk, work).uniform, is_shared_load)) return walk;
    }
    return widest;
  }

  [[nodiscard]] static double loads_per_point(const SlidingWindows& plan) {
    return 1.0 * plan.values_in_tile(WindowUse::Slides) / plan.values_in_tile(WindowUse::Both);
  }

  /// Chooses the team, and returns whether there are enough threads.
  bool deal_out(SlidingWindows& plan) const {
    const double tiles = task_.points(nest_.stages.front().axes) / plan.taps.length;
    const double teams = task_.typical(product(plan.places(nest_)));
    const double wanted = 1.0 * kFewestSlidingThreads * task_.target.workers;
    // Where each type needs a shared array of its own, there is no room to join vectors of partial results.
    const int most = task_.machine.dialect().has_shared_offsets() ? kBlockThreads / kStepsOfLaneGroup.back() : 1;
    plan.team = {};
    while (teams * plan.team.size < 2 * wanted &&
           2 * plan.team.size <= std::min(1.0 * most, tiles / kFewestTilesOfMember)) {
      plan.team.size *= 2;
    }
    plan.threads = plan.team.size > 1 ? kBlockThreads : std::max(kSlidingBlock, limits_.smallest_block);
    if (plan.team.size > 1) plan.team.stride = plan.threads / plan.team.size;
    // A long window is no better shared out without runs.
    return teams * plan.team.size >= wanted || (plan.team.size == most && most > 1);
  }

  const Task& task_;
  const Nest& nest_;
  MachineLimits limits_;
};

}  // namespace

int SlidingWindows::values_in_tile(WindowUse use) const {
  switch (use) {
    case WindowUse::Neither: return 1;
    case WindowUse::Row: return rows.length;
    case WindowUse::Tap: return taps.length;
    case WindowUse::Slides: return ((rows.length - 1) * rows.step) + ((taps.length - 1) * taps.step) + 1;
    case WindowUse::Both: return rows.length * taps.length;
  }
  FUSILE_UNREACHABLE();
}

std::vector<Expr> SlidingWindows::places(const Nest& nest) const {
  const IndexSet second = second_axis < 0 ? 0 : index_bit(second_axis);
  const auto* const fitting =
      std::ranges::find_if(kStepsOfLaneGroup, [&](int steps) { return exact_div(lanes.steps, steps).has_value(); });
  const Expr group = fitting == kStepsOfLaneGroup.end() || second == 0 ? lanes.steps : Expr(*fitting);
  return {nest.extent(nest.outer() & ~(set_of(lanes.axes) | index_bit(rows.axis) | second)),
          group == lanes.steps ? Expr(1) : floor_div(lanes.steps, group),
          ceil_div(nest.variables[rows.axis].extent, rows.length), nest.extent(second), group};
}

std::optional<SlidingWindows> plan_sliding_windows(const Task& task) {
  const Nest& nest = task.nest;
  if (!is_one_pass_over_windows(nest)) return std::nullopt;
  std::vector<std::array<WindowRun, 2>> pairs = overlapping_axes(task);
  if (pairs.empty()) return std::nullopt;
  const int contiguous = contiguous_axis(task, nest.outer(), all_of_pass(nest));
  const int lane_axis = contiguous >= 0 ? contiguous : nest.lane_axis;
  std::erase_if(pairs, [&](const auto& pair) { return pair[0].axis == lane_axis; });

  const SlidingPlanner planner(task);
  std::optional<SlidingWindows> best;
  for (const auto& [rows, taps] : pairs) {
    std::optional<SlidingWindows> plan = planner.along(rows, taps, lane_axis);
    // Of equal ones, the later axis lies further inside.
    if (plan && (!best || planner.work_per_point(*plan) <= planner.work_per_point(*best))) best = std::move(plan);
  }
  for (const auto& [rows, taps] : pairs) {
    if (best && rows.axis != best->rows.axis) best->second_axis = rows.axis;
  }
  return best;
}

}  // namespace fusile
