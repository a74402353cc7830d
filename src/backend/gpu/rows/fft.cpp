// Chooses the team for a nest's Fourier transforms, and which of them take turns in the same shared memory.
#include <algorithm>

#include "backend/gpu/rows/butterflies.h"
#include "backend/gpu/rows/row_writer.h"
#include "backend/gpu/rows/schedules.h"
#include "nest/transforms.h"

namespace fusile {
namespace {

// With fewer, a pass would not pay for its trip through shared memory.
constexpr int kFewestPoints = 8;
// Small blocks let the last registers and bytes of a multiprocessor be used.
constexpr int kSmallestFftBlock = 128;

class TransformPlan {
 public:
  explicit TransformPlan(const Task& task)
      : nest_(task.nest), butterflies_(task.machine.butterflies()), slots_(nest_.terms.size()) {
    const MachineLimits limits = task.machine.limits();
    for (const Term& term : nest_.terms) {
      if (term.kind != TermKind::Transform) continue;
      const i64 length = length_of(nest_, term);
      team_ = std::max(team_, static_cast<int>(length / butterflies_.points_per_thread(length, term.dtype)));
    }
    team_ = std::min(team_, limits.largest_block);
    assign_slots();
    teams_ = std::max(std::max(kSmallestFftBlock, limits.smallest_block) / team_, 1);
    while (teams_ > 1 && 2 * i64{teams_} * row_bytes() > task.target.local_bytes) teams_ /= 2;
    if (teams_ * team_ < limits.smallest_block) {
      team_ = limits.smallest_block / teams_;
      assign_slots();
    }
  }

  [[nodiscard]] int team() const { return team_; }
  [[nodiscard]] int teams() const { return teams_; }
  [[nodiscard]] int row_bytes() const { return slot_count_ * slot_bytes_; }
  [[nodiscard]] int first_byte(TermId transform) const { return slots_[transform] * slot_bytes_; }

  /// A shorter transform is spread over the team of the longest.
  [[nodiscard]] int points(const Term& transform) const {
    const i64 length = length_of(nest_, transform);
    return static_cast<int>(std::max<i64>(
        length / team_, std::min(butterflies_.points_per_thread(length, transform.dtype), kFewestPoints)));
  }

 private:
  /// For each transform, the last stage that reads its bins.
  [[nodiscard]] std::vector<std::size_t> last_readers() const {
    std::vector<std::size_t> last(nest_.terms.size());
    std::vector<bool> finished(nest_.terms.size());
    for (std::size_t position = 0; position < nest_.stages.size(); ++position) {
      const Pass pass{nest_.stages[position]};
      const std::vector<bool> needed = needed_terms(nest_, pass.work().roots(nest_), finished);
      for (TermId id = 0; id < std::ssize(needed); ++id) {
        if (needed[id] && nest_.terms[id].kind == TermKind::Bin) last[nest_.terms[id].operands.front()] = position;
      }
      for (const TermId id : pass.stage.results) finished[id] = true;
    }
    return last;
  }

  void assign_slots() {
    const std::vector<std::size_t> last = last_readers();
    std::vector<std::size_t> taken_until;
    for (std::size_t position = 0; position < nest_.stages.size(); ++position) {
      const Stage& stage = nest_.stages[position];
      if (stage.kind != StageKind::Transform) continue;
      for (const TermId id : stage.results) {
        const std::size_t free_from = id == stage.results.back() ? position + 1 : position;
        auto slot = std::ranges::find_if(
            taken_until, [&](std::size_t until) { return butterflies_.reads_before_writing() && until < free_from; });
        if (slot == taken_until.end()) slot = taken_until.emplace(slot);
        *slot = last[id];
        slots_[id] = static_cast<int>(slot - taken_until.begin());
        const Term& term = nest_.terms[id];
        const i64 length = length_of(nest_, term);
        const auto bytes =
            static_cast<i64>(bytes_of(complex_type(term.dtype), butterflies_.room_for(length, points(term))));
        slot_bytes_ = std::max(slot_bytes_, static_cast<int>(round_up(bytes, kVectorBytes)));
      }
    }
    slot_count_ = static_cast<int>(taken_until.size());
  }

  const Nest& nest_;
  const Butterflies& butterflies_;
  int team_ = 1;
  int teams_ = 1;
  std::vector<int> slots_;
  int slot_count_ = 0;
  int slot_bytes_ = 0;
};

void write_transforms(const Task& task, const TransformPlan& plan, Part& part) {
  const Nest& nest = task.nest;
  const Team team{.size = plan.team()};
  const Expr rows = nest.extent(nest.rows);
  part.description =
      fmt::format("Fourier transforms of {} rows, with {} threads to a row.", to_string(rows), team.size);
  PartScope top(task, part);
  Scope& scope = top.scope;
  const Expr number = team.number(top.thread);
  const Expr wanted = (top.block * plan.teams()) + number;
  const Expr row = declare_row(scope, wanted, rows, plan.teams());

  const std::vector<Pass> passes = plan_passes(task, all_stores(nest).stores);
  RowWriter writer(task, scope, part, team, {plan_walk(task, ids_in(nest.rows), {}, 1), row}, passes);
  auto next_pass = passes.begin();
  for (const Stage& stage : nest.stages) {
    if (stage.kind == StageKind::Reduce) writer.write_reductions(*next_pass++);
    if (stage.kind != StageKind::Transform) continue;
    for (const TermId id : stage.results) {
      part.code.line("");
      scope.hoist(nest.terms[id].operands, nest.terms[id].bound);
      const Butterflies::Site site{.transform = id,
                                   .points = plan.points(nest.terms[id]),
                                   .team = team.size,
                                   .number = number,
                                   .member = team.member(top.thread),
                                   .first_byte = (number * plan.row_bytes()) + plan.first_byte(id)};
      scope.give(id, task.machine.butterflies().write(scope, part, site));
    }
  }
  writer.write_stores(wanted, plan.teams());
}

}  // namespace

Schedule schedule_transforms(const Task& task) {
  const TransformPlan plan(task);
  Schedule schedule{.part = {.kind = PartKind::Fft,
                             .blocks = ceil_div(task.nest.extent(task.nest.rows), plan.teams()),
                             .shared_bytes = plan.teams() * plan.row_bytes(),
                             .threads = plan.teams() * plan.team()},
                    .write = [=](Part& part) { write_transforms(task, plan, part); }};
  task.machine.butterflies().prepare(task, schedule.part);
  return schedule;
}

}  // namespace fusile
