// Each member of a team combines its own run of the row. The team scans those totals, and each member then goes through
// its run again.
#include <array>

#include "backend/webgpu/dialect.h"
#include "backend/webgpu/rows/team.h"

namespace fusile::webgpu {
namespace {

// A shorter run would not pay for its part in the team's scan. A longer sum of floats would drift.
constexpr int kShortestRun = 8;
constexpr int kLongestRun = 256;
constexpr int kScanThreadsPerWorker = 512;

Team choose_scan_team(const Task& task, double length) {
  Team team;
  const auto leaves_idle = [&] {
    return task.points(task.nest.rows) * team.size < task.target.workers * kScanThreadsPerWorker;
  };
  while (team.size < kThreads && length > team.size * (leaves_idle() ? 2 * kShortestRun : kLongestRun)) team.size *= 2;
  return team;
}

}  // namespace

Part schedule_scan(const Task& task) {
  const Nest& nest = task.nest;
  const Reducer reducer = nest.scan.value();
  const auto [store, along, rows, length] = whole_rows(nest);
  const DType dtype = nest.terms[store.value].dtype;
  const Team team = choose_scan_team(task, task.typical(length));

  Part part{.kind = PartKind::Reduce,
            .blocks = ceil_div(rows, kThreads / team.size),
            .description = fmt::format("A running {} along rows of {}, each by a team of {}.", name_of(reducer),
                                       to_string(length), team.size)};
  PartScope top(task, part);
  Code& code = part.code;
  const Expr row = (top.block * (kThreads / team.size)) + team.number(top.thread);
  const Expr run = ceil_div(length, team.size);
  const std::string identity = dialect().literal(dtype, identity_of(reducer, dtype));
  const auto add_in = [&](const std::string& value) {
    code.line("running = {};",
              spell(dialect(), combiner_of(reducer), dtype, dtype, std::array{std::string("running"), value}));
  };
  const auto write_run = [&](bool stores) {
    Scope scope = top.scope;
    const Expr position = (team.member(top.thread) * run) + open_loop(scope, Column, "step", 0, run);
    write_within(scope, {{row, rows}, {position, length}}, [&](Scope& inside) {
      inside.bind(order_axes(nest.rows, nest.lane_axis), row);
      inside.bind(ids_in(along), position);
      add_in(inside.value(store.value));
      if (stores) code.append(dialect().store(store.tensor, inside.offset(store.offset), "running"));
    });
    code.close();
  };

  code.line("{} = {};", dialect().variable(dtype, "running"), identity);
  if (team.size > 1) {
    write_run(false);
    const Partials totals(part, dtype);
    code.open("for (var distance = 1; distance < {}; distance *= 2)", team.size);
    code.append(totals.publish("running"));
    code.line("workgroupBarrier();");
    code.open("if (thread % {} >= distance)", team.size);
    add_in(totals.of("thread - distance"));
    code.close();
    code.line("workgroupBarrier();");
    code.close();
    code.append(totals.publish("running"));
    code.line("workgroupBarrier();");
    code.line("running = select({}, {}, thread % {} == 0);", totals.of("max(thread - 1, 0)"), identity, team.size);
  }
  write_run(true);
  return part;
}

}  // namespace fusile::webgpu
