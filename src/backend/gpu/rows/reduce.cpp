// Chooses the team for a nest's rows, and lays the teams onto blocks.
#include <algorithm>
#include <memory>
#include <set>

#include "backend/gpu/loops.h"
#include "backend/gpu/rows/row_writer.h"
#include "backend/gpu/rows/schedules.h"
#include "backend/gpu/rows/strides.h"
#include "backend/gpu/rows/team_choice.h"

namespace fusile {
namespace {

// Beside the loads of a longer row, its stores count for nothing.
constexpr double kShortRow = 64;

/// How the rows and the passes are walked.
struct Walks {
  Walk rows;
  std::vector<Pass> passes;
  /// Whether memory goes on with the next row, rather than with more of this one.
  bool interleaved = false;
};

/// The loads that differ from row to row, and from step to step.
std::set<TermId> row_loads(const Nest& nest, std::span<const Pass> passes) {
  std::set<TermId> loads;
  for (const Pass& pass : passes) {
    for (const TermId id : vector_loads(nest, pass.walk, pass.work())) {
      if (contains(nest.terms[id].free, nest.outer())) loads.insert(id);
    }
  }
  return loads;
}

/// The axis of the rows along which memory goes on after a short run of the pass, as in a group of a few channels.
int interleaved_axis(const Task& task, const Pass& pass) {
  const Nest& nest = task.nest;
  if (pass.walk.axes.size() < 2) return -1;
  const Expr& run = nest.variables[pass.walk.axes.back()].extent;
  if (task.typical(run) >= kCoalescedThreads * pass.walk.width) return -1;
  for (const TermId id : row_loads(nest, std::span(&pass, 1))) {
    for (const int axis : ids_in(nest.outer())) {
      if (nest.stride(nest.terms[id].index, axis) == run) return axis;
    }
  }
  return -1;
}

Walks plan_walks(const Task& task, std::span<const int> stores, int max_width = kVectorBytes) {
  const Nest& nest = task.nest;
  if (nest.lane_axis < 0) {
    std::vector<Pass> passes = plan_passes(task, stores);
    const int axis = interleaved_axis(task, passes.front());
    return {plan_walk(task, order_axes(nest.outer(), axis), {}, 1), std::move(passes), axis >= 0};
  }
  std::vector<Pass> passes = plan_passes(task, stores, 1);
  Work all{.stores = {stores.begin(), stores.end()}};
  for (const Pass& pass : passes) {
    for (const TermId id : pass.stage.results) {
      all.reductions.push_back({.term = id});
      all.inputs[id] = {};
      if (finds_position(nest.terms[id].reducer)) max_width = 1;
    }
  }
  const int innermost = contiguous_axis(task, nest.outer(), all);
  const int axis = innermost >= 0 ? innermost : nest.lane_axis;
  max_width = std::min(max_width, most_rows_of_team(nest, axis, task.typical_sizes));
  const std::vector<int> order = order_axes(nest.outer(), axis);
  if (task.typical(passes.front().walk.steps) > kShortRow) {
    max_width = plan_walk(task, order, {.inputs = all.inputs, .reductions = all.reductions}, max_width).width;
  }
  return {plan_walk(task, order, all, max_width), std::move(passes), true};
}

/// The most trips that a loop within a step takes.
double serial_trips(const Task& task, std::span<const Pass> passes) {
  double trips = 1;
  for (const Pass& pass : passes) {
    const std::vector<bool> needed = terms_of(task.nest, pass.work());
    for (TermId id = 0; id < std::ssize(needed); ++id) {
      const Term& term = task.nest.terms[id];
      if (needed[id] && term.kind == TermKind::Reduce && (term.free & pass.stage.axes) != 0) {
        trips = std::max(trips, task.points(term.bound));
      }
    }
  }
  return trips;
}

int load_bytes(const Nest& nest, const Walks& walks) {
  std::size_t bytes = kVectorBytes;
  for (const TermId id : row_loads(nest, walks.passes)) {
    bytes = std::min(bytes, bytes_of(nest.terms[id].dtype, walks.rows.width * walks.passes.front().walk.width));
  }
  return static_cast<int>(bytes);
}

RowShape shape_of(const Task& task, const Walks& walks) {
  RowShape shape{.rows = task.typical(walks.rows.steps),
                 .loads = static_cast<int>(row_loads(task.nest, walks.passes).size()),
                 .load_bytes = load_bytes(task.nest, walks),
                 .serial_trips = serial_trips(task, walks.passes),
                 .interleaved = walks.interleaved,
                 .is_alone = task.kernel.nests.size() <= 1 && task.nest.count(TermKind::Contract) == 0,
                 .schedule = task.kernel.schedule};
  for (const Pass& pass : walks.passes) shape.steps = std::max(shape.steps, task.typical(pass.walk.steps));
  const auto is_long = [&](const Pass& pass) { return 2 * task.typical(pass.walk.steps) > shape.steps; };
  shape.revisits = std::ranges::count_if(walks.passes, is_long) > 1;
  return shape;
}

void write_reduce(const Task& task, const Walks& walks, Team team, Part& part) {
  begin_writing(part, fmt::format("Reductions over {} rows, {} to a team of {}.",
                                  to_string(task.nest.extent(task.nest.outer())), walks.rows.width, team.size));
  PartScope top(task, part);
  const int teams = part.threads / team.size;
  const Expr wanted = (top.block * teams) + team.number(top.thread);
  const Expr row = declare_row(top.scope, wanted, walks.rows.steps, teams);
  RowWriter writer(task, top.scope, part, team, {walks.rows, row}, walks.passes);
  writer.hold_loads(true);
  write_await_inputs(top.scope);
  writer.hold_loads(false);
  writer.write_reductions();
  writer.write_stores(wanted, teams);
}

Schedule schedule_teams(const Task& task, const Walks& walks, const RowShape& shape, Team team) {
  const int threads = threads_for(team, shape, task.target, task.machine.limits());
  return {
      .part = {.kind = PartKind::Reduce,
               .blocks = ceil_div(walks.rows.steps, threads / team.size),
               .shared_bytes = RowWriter::shared_bytes(task, threads, team, walks.rows.width, walks.passes),
               .awaits_inputs = true,
               .threads = threads,
               .needs_cache = reads_scattered(task, (walks.interleaved ? walks.rows : walks.passes.front().walk).axes),
               .schedules = kTeamChoices},
      .write = [=](Part& part) { write_reduce(task, walks, team, part); }};
}

/// In the passes of `stream_rows`, unless the rows stay in registers, where they are cheaper to go through twice.
std::optional<Schedule> schedule_streamed(const Task& planned, const std::vector<int>& stores, const Walks& plain) {
  std::optional<StreamedRows> found = plain.rows.width == 1 ? stream_rows(planned.nest) : std::nullopt;
  if (!found) return std::nullopt;
  const auto streamed = std::make_shared<const StreamedRows>(*std::move(found));
  const Task task{streamed->nest,        planned.kernel,  planned.target,
                  planned.typical_sizes, planned.machine, planned.cluster};
  Walks walks = plan_walks(task, stores, 1);
  const RowShape shape = shape_of(task, walks);
  const Team team = choose_team(shape, task.target, task.machine.limits());
  bool stays_on_chip = true;
  for (Pass& pass : walks.passes) {
    std::ranges::copy_if(streamed->maxima, std::back_inserter(pass.maxima), [&](const OnlineMax& online) {
      return std::ranges::count(pass.stage.results, online.max) > 0;
    });
    stays_on_chip = stays_on_chip && (pass.maxima.empty() || unrolled_turns(task, team, pass.walk));
  }
  if (stays_on_chip) return schedule_teams(planned, plain, shape, team);
  Schedule schedule = schedule_teams(task, walks, shape, team);
  schedule.write = [streamed, write = std::move(schedule.write)](Part& part) { write(part); };
  return schedule;
}

}  // namespace

Schedule schedule_reduce(const Task& task, const std::vector<int>& stores) {
  Walks walks = plan_walks(task, stores);
  // Where each type needs a shared array of its own, there is no room to join vectors of partial results.
  if (walks.rows.width > 1 && !task.machine.dialect().has_shared_offsets() &&
      choose_team(shape_of(task, walks), task.target, task.machine.limits()).size > 1) {
    walks = plan_walks(task, stores, 1);
  }
  if (std::optional<Schedule> schedule = schedule_streamed(task, stores, walks)) return *std::move(schedule);
  const RowShape shape = shape_of(task, walks);
  return schedule_teams(task, walks, shape, choose_team(shape, task.target, task.machine.limits()));
}

}  // namespace fusile
