// Chooses the team for a nest's rows, and lays the teams onto blocks.
#include <algorithm>
#include <array>
#include <set>

#include "backend/gpu/loops.h"
#include "backend/gpu/rows/row_writer.h"
#include "backend/gpu/rows/schedules.h"

namespace fusile {
namespace {

// By `Kernel::schedule`: the loads that a thread has in flight. More hide the latency, but leave room for fewer
// threads.
constexpr std::array kLoadsPerThread{4, 8, 2};
// A row stays in registers with up to so many steps for each member.
constexpr int kTurnsOnChip = 8;
// Where other threads have the neighbouring rows, so few steps take less time than joining partial results.
constexpr int kStepsOfLoneThread = 16;
// The threads that a multiprocessor needs to be busy.
constexpr int kThreadsPerWorker = 1024;
// Fewer neighbouring threads than this use only a part of each memory transaction.
constexpr int kCoalescedThreads = 8;
// A warp for each scheduler of a multiprocessor.
constexpr int kSmallestBlock = 128;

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

/// Whether the threads can join vectors of partial results. Without offsets, each type takes an array of its own.
bool has_room_for_lanes(const Task& task, std::span<const Pass> passes) {
  const Dialect& dialect = task.machine.dialect();
  if (dialect.has_shared_offsets()) return true;
  std::set<DType> types;
  for (const Pass& pass : passes) {
    for (const TermId id : pass.stage.results) types.insert(dialect.shared_type(task.nest.terms[id].dtype));
  }
  i64 bytes = 0;
  for (const DType type : types)
    bytes += Shared::bytes(dialect, {type, task.machine.limits().most_lanes}, kBlockThreads);
  return bytes <= task.target.local_bytes;
}

Walks plan_walks(const Task& task, std::span<const int> stores) {
  const Nest& nest = task.nest;
  if (nest.lane_axis < 0) {
    std::vector<Pass> passes = plan_passes(task, stores);
    const int axis = interleaved_axis(task, passes.front());
    return {plan_walk(task, order_axes(nest.outer(), axis), {}, 1), std::move(passes), axis >= 0};
  }
  std::vector<Pass> passes = plan_passes(task, stores, 1);
  Work all{.stores = {stores.begin(), stores.end()}};
  int max_width = kVectorBytes;
  for (const Pass& pass : passes) {
    for (const TermId id : pass.stage.results) {
      all.reductions.push_back({.term = id});
      all.inputs[id] = {};
      if (finds_position(nest.terms[id].reducer)) max_width = 1;
    }
  }
  if (!has_room_for_lanes(task, passes)) max_width = 1;
  const int innermost = contiguous_axis(task, nest.outer(), all);
  return {plan_walk(task, order_axes(nest.outer(), innermost >= 0 ? innermost : nest.lane_axis), all, max_width),
          std::move(passes), true};
}

class TeamChooser {
 public:
  TeamChooser(const Task& task, const Walks& walks)
      : task_(task), limits_(task.machine.limits()), walks_(walks), rows_(task.typical(walks.rows.steps)) {
    for (const Pass& pass : walks.passes) steps_ = std::max(steps_, task.typical(pass.walk.steps));
    const auto is_long = [&](const Pass& pass) { return 2 * task.typical(pass.walk.steps) > steps_; };
    const auto saved_passes = walks.rows.width > 1 ? 0 : std::ssize(sums_of_exponentials(task.nest, walks.passes));
    revisits_ = std::ranges::count_if(walks.passes, is_long) - saved_passes > 1;
    const int loads = std::max(static_cast<int>(row_loads(task.nest, walks.passes).size()), 1);
    turns_ = std::max(kLoadsPerThread.at(task.kernel.schedule % kLoadsPerThread.size()) / loads, 1);
  }

  [[nodiscard]] Team choose() const { return walks_.interleaved ? across_rows() : along_row(); }

 private:
  [[nodiscard]] bool leaves_gpu_idle(Team team) const {
    return rows_ * team.size < task_.target.workers * kThreadsPerWorker;
  }

  [[nodiscard]] Team along_row() const {
    Team team;
    while (team.size < kBlockThreads && team.size < steps_ &&
           (team.size < kCoalescedThreads || team.size * turns_ < steps_ || leaves_gpu_idle(team))) {
      team.size *= 2;
    }
    // A larger block would also cap the registers of the launch's other parts.
    if (task_.kernel.nests.size() > 1 || task_.nest.count(TermKind::Contract) > 0) return team;
    while (team.size < limits_.largest_block && team.size * turns_ < steps_ && leaves_gpu_idle(team)) team.size *= 2;
    // A row that is gone through again stays in registers or, with fewer rows under way, in the cache.
    while (team.size < limits_.largest_block && revisits_ && team.size * kTurnsOnChip < steps_) team.size *= 2;
    return team;
  }

  [[nodiscard]] Team across_rows() const {
    Team team;
    while (team.stride < kCoalescedThreads && team.stride < rows_) team.stride *= 2;
    while (
        team.span() < kBlockThreads && steps_ > kStepsOfLoneThread &&
        ((leaves_gpu_idle(team) && team.size * turns_ < steps_) || (revisits_ && team.size * kTurnsOnChip < steps_))) {
      team.size *= 2;
    }
    while (team.span() < kBlockThreads && team.stride < task_.target.lanes && team.stride < rows_) team.stride *= 2;
    return team;
  }

  const Task& task_;
  MachineLimits limits_;
  const Walks& walks_;
  double rows_;
  double steps_ = 1;
  bool revisits_ = false;
  int turns_ = 1;
};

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

}  // namespace

Schedule schedule_reduce(const Task& task, const std::vector<int>& stores) {
  const Walks walks = plan_walks(task, stores);
  const Team team = TeamChooser(task, walks).choose();
  const bool has_few_blocks = task.typical(walks.rows.steps) * team.size < task.target.workers * kBlockThreads;
  const int threads =
      std::max({team.span(), has_few_blocks ? kSmallestBlock : kBlockThreads, task.machine.limits().smallest_block});
  return {.part = {.kind = PartKind::Reduce,
                   .blocks = ceil_div(walks.rows.steps, threads / team.size),
                   .shared_bytes = RowWriter::shared_bytes(task, threads, team, walks.rows.width, walks.passes),
                   .awaits_inputs = true,
                   .threads = threads,
                   .schedules = kLoadsPerThread.size()},
          .write = [=](Part& part) { write_reduce(task, walks, team, part); }};
}

}  // namespace fusile
