// A team of threads takes a row through every stage. Its members take turns at the steps of a stage, and join their
// partial results at the end of it.
#include <algorithm>
#include <array>

#include "backend/cuda/dialect.h"
#include "backend/cuda/walk.h"

namespace fusile::cuda {
namespace {

// Enough independent loads for a thread to hide the memory's latency, and few enough to stay in registers.
constexpr int kStepsPerThread = 4;
// The threads that a multiprocessor needs to be busy.
constexpr int kThreadsPerWorker = 1024;
// Fewer neighbouring threads than this use only a part of each memory transaction.
constexpr int kCoalescedThreads = 8;
// Limits on unrolling a stage, which is what lets its values stay in registers.
constexpr int kMaxUnrolledTurns = 16;
constexpr int kMaxUnrolledPoints = 64;
constexpr int kMaxKeptBytes = 64 * 4;
// Of device/team.cuh's Extreme.
constexpr int kPartialResultBytes = 16;

/// As in device/team.cuh.
struct Team {
  int size = 1;
  int stride = 1;
};

/// Stages that go through the same axes in the same order share a walk, so that a thread meets the same points in each.
std::vector<Walk> plan_walks(const Nest& nest) {
  const auto order_of = [](const Stage& stage) { return order_axes(stage.axes, stage.lane_axis); };
  std::map<std::vector<int>, Work> work;
  for (const Stage& stage : nest.stages) {
    Work& shared = work[order_of(stage)];
    for (const TermId result : stage.results) shared.reductions.push_back({.term = result});
    shared.stores.insert(shared.stores.end(), stage.stores.begin(), stage.stores.end());
  }
  std::vector<Walk> walks;
  for (const Stage& stage : nest.stages) {
    // Where neighbouring threads have neighbouring rows, a row itself is not contiguous.
    const int max_width = nest.lane_axis >= 0 ? 1 : kVectorBytes;
    walks.push_back(plan_walk(nest, order_of(stage), work[order_of(stage)], max_width));
  }
  return walks;
}

Team choose_team(const Task& task, std::span<const Walk> walks) {
  double steps = 1;
  for (const Walk& walk : walks) steps = std::max(steps, task.typical(walk.steps));
  const double rows = task.points(task.nest.outer());
  const auto is_idle = [&](int size) { return rows * size < task.target.workers * kThreadsPerWorker; };

  Team team;
  if (task.nest.lane_axis < 0) {
    while (team.size < kBlockThreads && team.size < steps &&
           (team.size < kCoalescedThreads || team.size * kStepsPerThread < steps || is_idle(team.size))) {
      team.size *= 2;
    }
    return team;
  }
  while (team.stride < kCoalescedThreads && team.stride < rows) team.stride *= 2;
  while (team.size * team.stride < kBlockThreads && team.size * kStepsPerThread < steps && is_idle(team.size)) {
    team.size *= 2;
  }
  while (team.size * team.stride < kBlockThreads && team.stride < kWarpThreads && team.stride < rows) team.stride *= 2;
  return team;
}

class RowWriter {
 public:
  RowWriter(Scope& scope, Team team, Expr member) : scope_(scope), team_(team), member_(std::move(member)) {}

  void write_reductions(const Stage& stage, const Walk& walk) {
    Work work;
    for (const TermId result : stage.results) work.reductions.push_back(scope_.start(result));
    const std::map<TermId, Work::Lanes> kept = declare_kept(stage, walk);
    work.outputs = kept;
    write_turns(stage, walk, work);
    for (const auto& [id, lanes] : kept) kept_.push_back({id, walk, lanes});
    for (const Scope::Accumulator& accumulator : work.reductions) {
      if (team_.size > 1) join(accumulator);
      scope_.finish(accumulator);
    }
  }

  void write_stores(const Stage& stage, const Walk& walk) { write_turns(stage, walk, {.stores = stage.stores}); }

 private:
  struct Kept {
    TermId term;
    Walk walk;
    Work::Lanes lanes;
  };

  /// The most steps that one member takes, if they are few enough to unroll.
  [[nodiscard]] std::optional<i64> unrolled_turns(const Walk& walk) const {
    const i64 steps = walk.steps.bounds().max;
    const i64 limit = std::min(kMaxUnrolledTurns, kMaxUnrolledPoints / walk.width);
    if (steps < 1 || steps > limit * team_.size) return std::nullopt;
    return ceil_divide(steps, team_.size);
  }

  /// Registers for as many of the stage's kept terms as fit. Later stages compute the others again.
  std::map<TermId, Work::Lanes> declare_kept(const Stage& stage, const Walk& walk) {
    std::map<TermId, Work::Lanes> declared;
    const std::optional<i64> turns = unrolled_turns(walk);
    if (!turns) return declared;
    for (const TermId id : stage.kept) {
      const DType dtype = scope_.nest().terms[id].dtype;
      const i64 bytes = *turns * walk.width * std::max<i64>(bytes_of(dtype), 4);
      if (kept_bytes_ + bytes > kMaxKeptBytes) continue;
      kept_bytes_ += bytes;
      const std::string name = scope_.code().fresh(fmt::format("kept{}", id));
      scope_.code().line("{} {}[{}];", vector_type(dialect().type(dtype), walk.width), name, *turns);
      declared[id] = {name + "[turn]", dtype};
    }
    return declared;
  }

  void write_turns(const Stage& stage, const Walk& walk, Work work) {
    Code& code = scope_.code();
    for (const Kept& kept : kept_) {
      if (kept.walk == walk) work.inputs[kept.term] = kept.lanes;
    }
    scope_.hoist(work.roots(scope_.nest()), stage.axes);

    const DType type = index_type(walk.steps);
    const std::string steps = scope_.index(walk.steps);
    const std::string member = scope_.index(member_);
    const std::string step = code.fresh("step");
    if (const std::optional<i64> turns = unrolled_turns(walk)) {
      code.line("#pragma unroll");
      code.open("for (i32 turn = 0; turn < {}; turn++)", *turns);
      code.line("{} = turn * {} + {};", dialect().constant(type, step), team_.size, member);
      if (walk.steps != *turns * team_.size) code.line("if ({} >= {}) continue;", step, steps);
    } else {
      code.line("#pragma unroll {}", kStepsPerThread);
      code.open("for ({0} = {1}; {2} < {3}; {2} += {4})", dialect().variable(type, step), member, step, steps,
                team_.size);
    }
    const Expr index = scope_.adopt_index(Column, walk.steps, {step, type});
    write_step(scope_, walk, index, work);
    code.close();
  }

  void join(const Scope::Accumulator& accumulator) const {
    const Term& term = scope_.nest().terms[accumulator.term];
    const DType dtype = scope_.nest().terms[term.operands[0]].dtype;
    if (finds_position(term.reducer)) {
      scope_.code().line("{0} = RowTeam::find({1}, {0}, [](auto... pair) {{ return wins_{2}(pair...); }});",
                         accumulator.position, accumulator.value, name_of(term.reducer));
    } else {
      const std::array<std::string, 2> operands{"a", "b"};
      scope_.code().line("{0} = RowTeam::reduce({0}, []({1} a, {1} b) {{ return {2}; }});", accumulator.value,
                         dialect().type(dtype), spell(dialect(), combiner_of(term.reducer), dtype, dtype, operands));
    }
  }

  Scope& scope_;
  Team team_;
  Expr member_;
  std::vector<Kept> kept_;
  i64 kept_bytes_ = 0;
};

}  // namespace

Part schedule_reduce(const Task& task) {
  const Nest& nest = task.nest;
  const std::vector<Walk> walks = plan_walks(nest);
  const Team team = choose_team(task, walks);
  const int span = team.size * team.stride;
  const int rows_per_block = kBlockThreads / team.size;
  const Expr rows = nest.extent(nest.outer());

  Part part{.kind = PartKind::Reduce,
            .blocks = ceil_div(rows, rows_per_block),
            .shared_bytes = span > kWarpThreads ? kBlockThreads * kPartialResultBytes : 0,
            .headers = {"team.cuh"}};
  auto [scope, block, thread] = PartScope(nest, part);
  part.code.comment(fmt::format("Reductions over {} rows, in teams of {}.", to_string(rows), team.size));
  part.code.line("using RowTeam = Team<{}, {}>;", team.size, team.stride);
  const Expr member = scope.declare_index(Depth, team.size, "member", mod(floor_div(thread, team.stride), team.size));
  const Expr wanted = (block * rows_per_block) + (floor_div(thread, span) * team.stride) + mod(thread, team.stride);
  // A team past the last row repeats that one and stores nothing, because barriers and shuffles need all threads.
  const bool has_spare_teams = !exact_div(rows, rows_per_block);
  scope.bind(order_axes(nest.outer(), nest.lane_axis),
             scope.declare_index(Row, rows, "row", has_spare_teams ? min(wanted, rows - 1) : wanted));

  RowWriter writer(scope, team, member);
  bool storing = false;
  for (std::size_t position = 0; position < nest.stages.size(); ++position) {
    const Stage& stage = nest.stages[position];
    part.code.line("");
    if (stage.kind == StageKind::Reduce) {
      writer.write_reductions(stage, walks[position]);
      continue;
    }
    if (!std::exchange(storing, true) && has_spare_teams) {
      part.code.line("if ({} >= {}) return;", scope.index(wanted), scope.index(rows));
    }
    writer.write_stores(stage, walks[position]);
  }
  return part;
}

}  // namespace fusile::cuda
