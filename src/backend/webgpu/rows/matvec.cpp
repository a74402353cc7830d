// Chooses the team for reductions, and for products of so few rows that each element is one.
#include <algorithm>
#include <array>

#include "backend/webgpu/rows/row_writer.h"

namespace fusile::webgpu {
namespace {

// By `Kernel::schedule`: the steps of a member, where there are rows enough to fill the device.
constexpr std::array kStepsOfMember{4, 16, 1};
// The threads that a multiprocessor needs to be busy.
constexpr int kThreadsPerWorker = 1024;
// So many neighbouring threads use whole memory transactions.
constexpr int kCoalescedThreads = 16;
// So few steps take less time than joining partial results.
constexpr int kStepsOfLoneThread = 8;

Team choose_team(const Task& task, double rows, std::span<const Pass> passes, bool lies_across_rows) {
  double steps = 1;
  for (const Pass& pass : passes) steps = std::max(steps, task.typical(pass.walk.steps));
  const int turns = kStepsOfMember.at(task.kernel.schedule % kStepsOfMember.size());
  Team team;
  while (lies_across_rows && team.stride < std::min<double>(kCoalescedThreads, rows)) team.stride *= 2;
  const auto should_grow = [&] {
    const bool leaves_idle = rows * team.size < task.target.workers * kThreadsPerWorker;
    if (lies_across_rows) return leaves_idle && team.size * kStepsOfLoneThread < steps;
    return team.size < steps && (leaves_idle || team.size < kCoalescedThreads / 2 || team.size * turns < steps);
  };
  while (team.span() < kThreads && should_grow()) team.size *= 2;
  return team;
}

/// Through the Reduce stages, and through `products` if there are any.
std::vector<Pass> passes_for(const Task& task, std::span<const int> stores, const Stage* products) {
  const Nest& nest = task.nest;
  const std::vector<bool> needed = needed_terms(nest, Work{.stores = {stores.begin(), stores.end()}}.roots(nest));
  std::vector<Pass> passes;
  for (const Stage& stage : nest.stages) {
    if (stage.kind != StageKind::Reduce && &stage != products) continue;
    std::ranges::move(plan_passes(task, stage, needed), std::back_inserter(passes));
  }
  return passes;
}

Part write_rows(const Task& task, PartKind kind, const std::vector<int>& rows, bool lies_across_rows,
                std::span<const Pass> passes, std::span<const int> stores) {
  const Team team = choose_team(task, task.points(set_of(rows)), passes, lies_across_rows);
  Part part{.kind = kind,
            .description = fmt::format("{} {}, each by a team of {}.", to_string(task.nest.extent(set_of(rows))),
                                       kind == PartKind::Reduce ? "rows" : "elements of a GEMV", team.size),
            .schedules = lies_across_rows ? 1 : static_cast<int>(kStepsOfMember.size())};
  RowWriter writer(task, part, team, rows);
  for (const Pass& pass : passes) writer.write_pass(pass);
  writer.write_stores(stores);
  return part;
}

}  // namespace

Part schedule_matvec(const Task& task, const Stage& stage, std::span<const int> stores) {
  const Nest& nest = task.nest;
  const Term& product = nest.terms[stage.results.front()];
  const int contiguous = contiguous_axis(task, stage.axes | product.bound, reading(product.operands[1], product.dtype));
  const bool lies_across_rows = contiguous >= 0 && contains(stage.axes, index_bit(contiguous));
  // Teams that read the same weights are neighbours.
  std::vector<int> rows = ids_in(nest.batch);
  for (const IndexSet axes : {stage.axes, nest.rows}) std::ranges::copy(ids_in(axes), std::back_inserter(rows));
  if (lies_across_rows) std::ranges::stable_partition(rows, [&](int axis) { return axis != contiguous; });
  return write_rows(task, PartKind::Contract, rows, lies_across_rows, passes_for(task, stores, &stage), stores);
}

}  // namespace fusile::webgpu
