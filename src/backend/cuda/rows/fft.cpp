// The butterflies are in device/fft.cuh. What varies is written here: the team, how a point is computed, and which
// transforms take turns in the same shared memory.
#include <algorithm>
#include <array>

#include "backend/cuda/dialect.h"
#include "backend/cuda/rows/row_writer.h"
#include "nest/transforms.h"

namespace fusile::cuda {
namespace {

// As in device/fft.cuh. They take 64 registers in float32.
constexpr int kMostPoints = 32;
// With fewer, a pass would not pay for its trip through shared memory.
constexpr int kFewestPoints = 8;
// Small blocks let the last registers and bytes of a multiprocessor be used.
constexpr int kSmallestFftBlock = 128;
// By `Kernel::schedule`: the threads for which a multiprocessor's registers must suffice. Fewer have more registers
// for loads in flight: on an H100, a convolution takes 10% less time with 384 than with 512.
constexpr std::array kResidentThreads{384, 512, 256};

int passes_for(i64 length, int points) {
  int passes = 1;
  for (; length > points; length /= points) ++passes;
  return passes;
}

/// The points that a thread holds: the fewest that need no further pass. A short row is still shared by several
/// threads, so that they read neighbouring memory.
int points_per_thread(i64 length, DType part) {
  if (length < kFewestPoints * kFewestPoints / 2) return static_cast<int>(std::min<i64>(length, kFewestPoints / 2));
  int points = part == DType::Float64 ? kMostPoints / 2 : kMostPoints;
  const int passes = std::max(passes_for(length, points), 2);
  while (passes_for(length, points / 2) <= passes) points /= 2;
  return points;
}

class TransformPlan {
 public:
  explicit TransformPlan(const Nest& nest) : nest_(nest), slots_(nest.terms.size()) {
    for (const Term& term : nest.terms) {
      if (term.kind != TermKind::Transform) continue;
      const i64 length = length_of(nest, term);
      team_ = std::max(team_, static_cast<int>(length / points_per_thread(length, term.dtype)));
    }
    assign_slots();
  }

  [[nodiscard]] int team() const { return team_; }
  [[nodiscard]] int row_bytes() const { return slot_count_ * slot_bytes_; }
  [[nodiscard]] int first_byte(TermId transform) const { return slots_[transform] * slot_bytes_; }

  /// A shorter transform is spread over the team of the longest.
  [[nodiscard]] int points(const Term& transform) const {
    const i64 length = length_of(nest_, transform);
    return static_cast<int>(
        std::max<i64>(length / team_, std::min(points_per_thread(length, transform.dtype), kFewestPoints)));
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

  /// A transform has read all of its points before it writes any, so it may take the place of the one that it reads.
  void assign_slots() {
    const std::vector<std::size_t> last = last_readers();
    std::vector<std::size_t> taken_until;
    for (std::size_t position = 0; position < nest_.stages.size(); ++position) {
      const Stage& stage = nest_.stages[position];
      if (stage.kind != StageKind::Transform) continue;
      for (const TermId id : stage.results) {
        const std::size_t free_from = id == stage.results.back() ? position + 1 : position;
        auto slot = std::ranges::find_if(taken_until, [&](std::size_t until) { return until < free_from; });
        if (slot == taken_until.end()) slot = taken_until.emplace(slot);
        *slot = last[id];
        slots_[id] = static_cast<int>(slot - taken_until.begin());
        const Term& term = nest_.terms[id];
        const i64 length = length_of(nest_, term);
        const auto bytes = static_cast<i64>(bytes_of(complex_type(term.dtype), length + (length / points(term)) + 1));
        slot_bytes_ = std::max(slot_bytes_, static_cast<int>(round_up(bytes, kVectorBytes)));
      }
    }
    slot_count_ = static_cast<int>(taken_until.size());
  }

  const Nest& nest_;
  int team_ = 1;
  std::vector<int> slots_;
  int slot_count_ = 0;
  int slot_bytes_ = 0;
};

void write_transform(Scope& scope, const TransformPlan& plan, TermId id) {
  const Term& term = scope.nest().terms[id];
  const i64 length = length_of(scope.nest(), term);
  const std::string_view type = dialect().type(term.dtype);
  Code& code = scope.code();
  code.line("");
  scope.hoist(term.operands, term.bound);
  const std::string read = code.fresh("point");
  code.open("const auto {} = [&](i32 position) -> Complex<{}>", read, type);
  Scope inside = scope;
  inside.bind(axes_in_row_order(term), inside.adopt_index(Column, length, {"position"}));
  const std::string real = inside.value(term.operands[0]);
  code.line("return {{{}, {}}};", real, inside.value(term.operands[1]));
  code.close(";");

  const std::string bins = code.fresh("bins");
  code.line("{0}* const {1} = reinterpret_cast<{0}*>(own_memory + {2});", type, bins, plan.first_byte(id));
  code.line("Transform<{}, {}, {}, {}>::run<{}>({}, {}, {});", type, length, plan.points(term), plan.team(),
            term.inverse, bins, scope.index(Expr::index(Depth, plan.team())), read);
  scope.give(id, bins);
}

}  // namespace

Part schedule_transforms(const Task& task) {
  const Nest& nest = task.nest;
  const TransformPlan plan(nest);
  const Team team{.size = plan.team()};
  int teams = std::max(kSmallestFftBlock / team.size, 1);
  while (teams > 1 && 2 * i64{teams} * plan.row_bytes() > task.target.local_bytes) teams /= 2;
  const int threads = teams * team.size;
  const Expr rows = nest.extent(nest.rows);
  const int resident_threads = kResidentThreads.at(task.kernel.schedule % kResidentThreads.size());

  Part part{.kind = PartKind::Fft,
            .blocks = ceil_div(rows, teams),
            .shared_bytes = teams * plan.row_bytes(),
            .threads = threads,
            .resident_blocks = task.kernel.nests.size() == 1 ? std::max(resident_threads / threads, 1) : 0,
            .schedules = kResidentThreads.size(),
            .headers = {"fft.cuh", "team.cuh"}};
  auto [scope, block, thread] = PartScope(task, part);
  Code& code = part.code;
  code.comment(fmt::format("Fourier transforms of {} rows, with {} threads to a row and registers for {}.",
                           to_string(rows), team.size, resident_threads));
  const Expr wanted = (block * teams) + team.number(thread);
  // A team past the last row repeats that one and stores nothing, because barriers need all threads.
  const bool has_spare_teams = !exact_div(rows, teams);
  const Expr row = scope.declare_index(Row, rows, "row", has_spare_teams ? min(wanted, rows - 1) : wanted);
  code.line("u8* const own_memory = shared_memory + {};", scope.index(team.number(thread) * plan.row_bytes()));

  std::vector<int> stores(nest.stores.size());
  std::ranges::generate(stores, [next = 0]() mutable { return next++; });
  const std::vector<Pass> passes = plan_passes(nest, stores);
  RowWriter writer(task, scope, part, team, {plan_walk(nest, ids_in(nest.rows), {}, 1), row}, passes);
  auto next_pass = passes.begin();
  for (const Stage& stage : nest.stages) {
    if (stage.kind == StageKind::Reduce) writer.write_reductions(*next_pass++);
    if (stage.kind != StageKind::Transform) continue;
    for (const TermId id : stage.results) write_transform(scope, plan, id);
  }
  if (has_spare_teams) code.line("if ({} >= {}) return;", scope.index(wanted), scope.index(rows));
  writer.write_stores();
  return part;
}

}  // namespace fusile::cuda
