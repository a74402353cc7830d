// A team of neighbouring threads goes through a row in steps, with one element for each member.
#include <algorithm>
#include <cmath>

#include "backend/gpu/collectives.h"
#include "backend/gpu/loops.h"
#include "backend/gpu/rows/schedules.h"
#include "backend/gpu/rows/strides.h"
#include "backend/gpu/walk.h"
#include "nest/term_tests.h"

namespace fusile {
namespace {

// A warp needs no barriers, and takes a row of this length in a few steps.
constexpr double kLongestRowOfWarp = 512;
// With this many rows for each multiprocessor, warps keep it busy.
constexpr double kRowsToFillWorker = 16;
// A shorter row would leave most of a warp idle.
constexpr double kLongestRowOfThread = 16;
// With its elements closer than this, a warp along a row uses enough of each sector.
constexpr double kLeastStrideOfThread = 8;
// The error of a longer float32 sum must not grow with its length: it is carried in float64, or else by a whole block,
// which adds to it seldom.
constexpr i64 kLongestPlainSum = 4096;
// So many reads are in flight at once.
constexpr int kScanTurns = 4;

struct ScanPlan {
  DType dtype;
  int team = 1;
  int turns = 1;
};

ScanPlan plan_scan(const Task& task) {
  const auto [store, along, rows, extent] = whole_rows(task.nest);
  const MachineLimits limits = task.machine.limits();
  const DType stored = arithmetic_type(task.nest.terms[store.value].dtype);
  const bool sums_floats = stored == DType::Float32 && task.nest.scan == Reducer::Sum;
  const bool widens = sums_floats && extent.bounds().max > kLongestPlainSum && limits.has_float64;
  ScanPlan plan{.dtype = widens ? DType::Float64 : stored, .turns = std::min(limits.unrolled_turns, kScanTurns)};

  const double length = task.typical(extent);
  const double rows_per_worker = task.points(task.nest.rows) / task.target.workers;
  const bool lies_across =
      task.nest.lane_axis >= 0 && mean_stride(task, store.offset, ids_in(along)) >= kLeastStrideOfThread;
  if (sums_floats && !widens && length > kLongestPlainSum) {
    plan.team = kBlockThreads;
  } else if (length > kLongestRowOfThread && (!lies_across || rows_per_worker < task.target.lanes)) {
    plan.team = length <= kLongestRowOfWarp || rows_per_worker >= kRowsToFillWorker ? task.target.lanes : kBlockThreads;
  }
  if (extent.is_constant()) plan.turns = static_cast<int>(std::min<double>(plan.turns, std::ceil(length / plan.team)));
  return plan;
}

void write_scan(const Task& task, const ScanPlan& plan, Part& part) {
  const Nest& nest = task.nest;
  const Reducer reducer = nest.scan.value_or(Reducer::Sum);
  const Store& store = nest.stores.front();
  const std::vector<int> along = ids_in(store.axes & ~nest.rows);
  const Expr rows = nest.extent(nest.rows);
  const Expr length = nest.extent(set_of(along));
  const DType stored = nest.terms[store.value].dtype;
  const bool rounds = is_half(stored) && applies(nest.terms[store.value], Op::Cast);
  const TermId scanned = rounds ? nest.terms[store.value].operands.front() : store.value;
  const Team team{.size = plan.team};
  const int teams = part.threads / team.size;

  PartScope top(task, part);
  Scope& scope = top.scope;
  Code& code = part.code;
  const Dialect& dialect = scope.dialect();
  const Expr wanted = (top.block * teams) + team.number(top.thread);
  scope.bind(order_axes(nest.rows, nest.lane_axis), declare_row(scope, wanted, rows, teams));
  const std::string identity = dialect.literal(plan.dtype, identity_of(reducer, plan.dtype));
  code.line("{} = {};", dialect.variable(plan.dtype, "carry"), identity);

  const int round_points = plan.turns * team.size;
  const Expr round = open_loop(scope, Depth, "lap", 0, ceil_div(length, round_points));
  const auto at_point = [&](Scope& within, const Expr& turn, const std::function<void(Scope&)>& body) {
    const Expr position = (round * round_points) + (turn * team.size) + team.member(top.thread);
    write_within_rounded(within, position, length, round_points, [&](Scope& inside) {
      inside.bind(along, inside.declare_index(Column, length, "position", position));
      body(inside);
    });
  };
  const std::string running = scope.declare_variable({plan.dtype}, "running", {plan.turns}) + "[turn]";
  write_unrolled(scope, InTile, "turn", plan.turns, [&](Scope& within, const Expr& turn) {
    code.line("{} = {};", running, identity);
    at_point(within, turn, [&](Scope& inside) {
      code.line("{} = {};", running, dialect.cast(inside.value(scanned), nest.terms[scanned].dtype, plan.dtype));
    });
  });
  Collectives collectives(task, part, Scratch::Use::InLoop);
  write_unrolled(scope, InTile, "turn", plan.turns, [&](Scope& within, const Expr& turn) {
    collectives.scan(within, team.size, {running, {plan.dtype}}, "carry", combiner_of(reducer));
    write_within_rounded(within, wanted, rows, teams, [&](Scope& own_row) {
      at_point(own_row, turn, [&](Scope& inside) {
        code.append(
            dialect.store(store.tensor, inside.offset(store.offset), dialect.cast(running, plan.dtype, stored)));
      });
    });
  });
  code.close();
}

}  // namespace

Schedule schedule_scan(const Task& task) {
  const ScanPlan plan = plan_scan(task);
  const auto [store, along, rows, length] = whole_rows(task.nest);
  return {.part = {.kind = PartKind::Reduce,
                   .blocks = ceil_div(rows, kBlockThreads / plan.team),
                   .shared_bytes = Collectives::bytes_to_scan(task, kBlockThreads, plan.team, plan.dtype),
                   .needs_cache = reads_scattered(
                       task, plan.team > 1 ? ids_in(along) : order_axes(task.nest.rows, task.nest.lane_axis))},
          .write = [task, plan](Part& part) {
            begin_writing(part, fmt::format("A running {} along rows of {}, with {} threads to a row.",
                                            name_of(task.nest.scan.value_or(Reducer::Sum)),
                                            to_string(std::get<3>(whole_rows(task.nest))), plan.team));
            write_scan(task, plan, part);
          }};
}

}  // namespace fusile
