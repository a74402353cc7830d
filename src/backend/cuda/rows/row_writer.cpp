#include "backend/cuda/rows/row_writer.h"

#include <algorithm>
#include <array>

#include "backend/cuda/dialect.h"
#include "nest/term_tests.h"

namespace fusile::cuda {
namespace {

// Limits on unrolling a pass, which is what lets its values stay in registers.
constexpr int kMaxUnrolledTurns = 16;
constexpr int kMaxUnrolledPoints = 80;
// Enough independent loads for a thread to hide the memory's latency: a few vectors, or more of narrower ones.
constexpr int kTurnsInFlight = 4;
constexpr int kPointsInFlight = 16;

// Of a thread, and of a multiprocessor's 65,536: the rest is for addresses and for the step at hand.
constexpr int kHoldingRegisters = 72;
constexpr int kHoldingRegistersOfBlock = 32768;
constexpr int kRegisterBytes = 4;

// Up to here each reduction has its own shared memory, and so needs no second barrier.
constexpr int kAmpleSharedBytes = 16 * 1024;
// Of device/team.cuh's Extreme.
constexpr int kExtremeBytes = 16;

std::string running_name(const SumOfExponentials& sum) { return fmt::format("running{}", sum.sum); }

/// Finds the sum of (x - max < 0 ? exp(x - max) : 0).
TermId sum_below_max(const Nest& nest, const Pass& pass, const SumOfExponentials& whole) {
  if (whole.shift != whole.row_max) return kNoTerm;
  const Term& total = nest.terms[whole.sum];
  const TermId weight = total.operands[0];
  const auto is_zero = [&](TermId id) { return number_in(nest.terms[id]) == 0; };
  for (const TermId id : pass.stage.results) {
    const Term& sum = nest.terms[id];
    const Term& choice = nest.terms[sum.operands[0]];
    if (sum.reducer != Reducer::Sum || sum.bound != total.bound || !applies(choice, Op::Select)) continue;
    const Term& test = nest.terms[choice.operands[0]];
    if (choice.operands[1] == weight && is_zero(choice.operands[2]) && applies(test, Op::Less) &&
        test.operands[0] == nest.terms[weight].operands[0] && is_zero(test.operands[1])) {
      return id;
    }
  }
  return kNoTerm;
}

}  // namespace

Work Pass::work() const {
  Work work{.stores = stage.stores};
  for (const TermId result : stage.results) work.reductions.push_back({.term = result});
  return work;
}

std::vector<Pass> plan_passes(const Nest& nest, std::span<const int> stores, int max_width) {
  const std::vector<bool> needed = needed_terms(nest, Work{.stores = {stores.begin(), stores.end()}}.roots(nest));
  std::vector<Pass> passes;
  std::map<std::vector<int>, Work> shared_work;
  for (Stage stage : nest.stages) {
    std::erase_if(stage.stores, [&](int store) { return std::ranges::find(stores, store) == stores.end(); });
    std::erase_if(stage.results, [&](TermId id) { return !needed[id]; });
    std::erase_if(stage.kept, [&](TermId id) { return !needed[id]; });
    if (stage.stores.empty() && (stage.kind != StageKind::Reduce || stage.results.empty())) continue;
    passes.push_back({stage, {.axes = order_axes(stage.axes, stage.lane_axis)}});
    const Work own = passes.back().work();
    Work& shared = shared_work[passes.back().walk.axes];
    shared.reductions.insert(shared.reductions.end(), own.reductions.begin(), own.reductions.end());
    shared.stores.insert(shared.stores.end(), own.stores.begin(), own.stores.end());
  }
  for (Pass& pass : passes) pass.walk = plan_walk(nest, pass.walk.axes, shared_work[pass.walk.axes], max_width);
  return passes;
}

std::vector<SumOfExponentials> sums_of_exponentials(const Nest& nest, std::span<const Pass> passes) {
  std::vector<SumOfExponentials> found;
  std::vector<TermId> row_maxima;
  for (const Pass& pass : passes) {
    for (const TermId id : pass.stage.results) {
      const Term& sum = nest.terms[id];
      const Term& addend = nest.terms[sum.operands[0]];
      if (sum.reducer != Reducer::Sum || sum.dtype != DType::Float32 || !applies(addend, Op::Exp)) continue;
      const Term& exponent = nest.terms[addend.operands[0]];
      if (!applies(exponent, Op::Sub) || (nest.terms[exponent.operands[1]].free & sum.bound) != 0) continue;
      const auto row_max = std::ranges::find_if(row_maxima, [&](TermId other) {
        return nest.terms[other].operands[0] == exponent.operands[0] && nest.terms[other].bound == sum.bound;
      });
      if (row_max == row_maxima.end()) continue;
      found.push_back({.x = exponent.operands[0], .shift = exponent.operands[1], .row_max = *row_max, .sum = id});
      found.back().below_max = sum_below_max(nest, pass, found.back());
      row_maxima.erase(row_max);
    }
    std::ranges::copy_if(pass.stage.results, std::back_inserter(row_maxima),
                         [&](TermId id) { return nest.terms[id].reducer == Reducer::Max; });
  }
  return found;
}

RowWriter::RowWriter(const Task& task, Scope& scope, Part& part, Team team, Place place, std::vector<Pass> passes)
    : task_(task),
      nest_(task.nest),
      scope_(scope),
      code_(scope.code()),
      part_(part),
      team_(team),
      place_(std::move(place)),
      passes_(std::move(passes)),
      member_(scope.declare_index(Depth, team.size, "member", team.member(Expr::index(Thread, part.threads)))),
      free_registers_(std::min(kHoldingRegisters, kHoldingRegistersOfBlock / part.threads)),
      first_shared_byte_(part.shared_bytes),
      next_shared_byte_(part.shared_bytes) {
  code_.line("using RowTeam = Team<{}, {}>;", team.size, team.stride);
  scope_.bind(place_.rows.axes, place_.step * place_.rows.width);
  if (has_several_rows()) return;
  for (const SumOfExponentials& sum : sums_of_exponentials(nest_, passes_)) {
    const auto finds_max = [&](const Pass& pass) { return std::ranges::count(pass.stage.results, sum.row_max) > 0; };
    // A row that stays in registers is cheaper to go through twice.
    if (!unrolled_turns(std::ranges::find_if(passes_, finds_max)->walk)) running_sums_.push_back(sum);
  }
}

/// The most steps that one member takes, if they are few enough to unroll.
std::optional<int> RowWriter::unrolled_turns(const Walk& walk) const {
  const i64 steps = walk.steps.bounds().max;
  const i64 limit = std::min(kMaxUnrolledTurns, kMaxUnrolledPoints / width(walk));
  if (steps < 1 || steps > limit * team_.size) return std::nullopt;
  return static_cast<int>(ceil_divide(steps, team_.size));
}

Work RowWriter::with_known_terms(Work work, const Walk& walk) const {
  work.inputs = results_;
  for (const Held& held : held_) {
    if (held.walk == walk) work.inputs[held.term] = held.lanes;
  }
  return work;
}

/// Declares the registers for a term, if there is room. Otherwise each pass reads or computes it anew.
std::optional<RowWriter::Held> RowWriter::reserve(TermId id, DType dtype, const Walk& walk, std::string_view stem) {
  const std::optional<int> turns = unrolled_turns(walk);
  if (!turns) return std::nullopt;
  const auto registers = *turns * static_cast<int>(ceil_divide(bytes_of(dtype, width(walk)), kRegisterBytes));
  if (registers > free_registers_) return std::nullopt;
  free_registers_ -= registers;
  const std::string name = code_.fresh(fmt::format("{}{}", stem, id));
  code_.line("{} {}[{}];", vector_type(dialect().type(dtype), width(walk)), name, *turns);
  return Held{id, walk, {name + "[turn]", dtype}};
}

void RowWriter::hold_loads(bool read_only) {
  for (const Pass& pass : passes_) {
    const Work work = with_known_terms(pass.work(), pass.walk);
    std::vector<TermId> loads;
    const std::size_t first = held_.size();
    for (const TermId id : vector_loads(nest_, has_several_rows() ? place_.rows : pass.walk, work)) {
      const Term& load = nest_.terms[id];
      if (is_read_only(task_, id) != read_only || (load.free & pass.stage.axes) == 0) continue;
      if (const auto held = reserve(id, lane_type(load), pass.walk, "held")) {
        held_.push_back(*held);
        std::ranges::copy(nest_.dependencies(load), std::back_inserter(loads));
      }
    }
    if (first == held_.size()) continue;
    scope_.hoist(loads, pass.stage.axes);
    Scope inside = scope_;
    inside.bind(pass.walk.axes, open_turns(inside, pass.walk) * pass.walk.width);
    for (const Held& held : std::span(held_).subspan(first)) {
      const Reading reading = read_only ? Reading::Early : Reading::InOrder;
      code_.line("{} = {};", held.lanes.name, read_lanes(inside, held.term, width(pass.walk), reading));
    }
    code_.close();
  }
}

void RowWriter::write_reductions() {
  for (const Pass& pass : passes_) {
    if (pass.stage.kind == StageKind::Reduce) write_reductions(pass);
  }
}

void RowWriter::write_stores() {
  for (const Pass& pass : passes_) {
    if (pass.stage.kind != StageKind::Store) continue;
    code_.line("");
    write_turns(pass, pass.work());
  }
}

void RowWriter::write_reductions(const Pass& pass) {
  code_.line("");
  Work work;
  std::vector<Scope::Accumulator> accumulators;
  std::string after_step;
  std::string after_turns;
  for (const TermId id : pass.stage.results) {
    const Scope::Accumulator& accumulator = accumulators.emplace_back(start(id));
    if (const auto sum = std::ranges::find(running_sums_, id, &SumOfExponentials::row_max);
        sum != running_sums_.end()) {
      const std::string elements = code_.fresh("elements");
      code_.line("RunningSoftmax {};", running_name(*sum));
      code_.line("{} {};", vector_type("f32", pass.walk.width), elements);
      work.outputs[sum->x] = {elements, DType::Float32};
      after_step += fmt::format("{}.add({});\n", running_name(*sum), elements);
      after_turns += fmt::format("{} = {}.running_max();\n", accumulator.value, running_name(*sum));
    } else if (const auto done = std::ranges::find(running_sums_, id, &SumOfExponentials::sum);
               done != running_sums_.end()) {
      code_.line("{} = {}.sum({});", accumulator.value, running_name(*done), scope_.value(done->shift));
    } else if (const auto part = std::ranges::find(running_sums_, id, &SumOfExponentials::below_max);
               part != running_sums_.end()) {
      code_.line("{} = {}.sum_below({});", accumulator.value, running_name(*part), scope_.value(part->row_max));
    } else {
      work.reductions.push_back(accumulator);
      if (has_several_rows()) work.reductions.back().value += "[lane]";
    }
  }

  std::vector<Held> kept;
  for (const TermId id : pass.stage.kept) {
    if (const auto held = reserve(id, nest_.terms[id].dtype, pass.walk, "kept")) {
      kept.push_back(*held);
      work.outputs[id] = held->lanes;
    }
  }
  if (!work.roots(nest_).empty()) write_turns(pass, work, after_step);
  if (!after_turns.empty()) code_.append(after_turns);
  held_.insert(held_.end(), kept.begin(), kept.end());

  for (const Scope::Accumulator& accumulator : accumulators) {
    if (team_.size > 1) join(accumulator);
    if (has_several_rows()) {
      results_[accumulator.term] = {accumulator.value, nest_.terms[accumulator.term].dtype};
    } else {
      scope_.finish(accumulator);
    }
  }
}

/// Opens the loop over a member's steps, and returns the step.
Expr RowWriter::open_turns(Scope& scope, const Walk& walk) const {
  const DType type = index_type(walk.steps);
  const std::string steps = scope.index(walk.steps);
  const std::string member = scope.index(member_);
  const std::string step = code_.fresh("step");
  if (const std::optional<int> turns = unrolled_turns(walk)) {
    code_.line("#pragma unroll");
    code_.open("for (i32 turn = 0; turn < {}; turn++)", *turns);
    code_.line("{} = turn * {} + {};", dialect().constant(type, step), team_.size, member);
    if (walk.steps != i64{*turns} * team_.size) code_.line("if ({} >= {}) continue;", step, steps);
  } else {
    code_.line("#pragma unroll {}", std::max(kTurnsInFlight, kPointsInFlight / width(walk)));
    code_.open("for ({0} = {1}; {2} < {3}; {2} += {4})", dialect().variable(type, step), member, step, steps,
               team_.size);
  }
  return scope.adopt_index(Column, walk.steps, {step, type});
}

void RowWriter::write_turns(const Pass& pass, Work work, std::string_view after_step) {
  work = with_known_terms(std::move(work), pass.walk);
  scope_.hoist(work.roots(nest_), pass.stage.axes | (has_several_rows() ? nest_.outer() : 0));
  Scope inside = scope_;
  const Expr step = open_turns(inside, pass.walk);
  if (has_several_rows()) {
    inside.bind(pass.walk.axes, step);
    write_step(inside, place_.rows, place_.step, work);
  } else {
    write_step(inside, pass.walk, step, work);
  }
  if (!after_step.empty()) code_.append(after_step);
  code_.close();
}

Scope::Accumulator RowWriter::start(TermId id) {
  Scope::Accumulator accumulator = scope_.start(id);
  if (has_several_rows()) {
    const std::string identity = std::exchange(accumulator.value, code_.fresh(accumulator.value + "_lanes"));
    code_.line("auto {} = repeated<{}>({});", accumulator.value, place_.rows.width, identity);
  }
  return accumulator;
}

void RowWriter::join(const Scope::Accumulator& accumulator) {
  const Term& term = nest_.terms[accumulator.term];
  const DType dtype = nest_.terms[term.operands[0]].dtype;
  if (finds_position(term.reducer)) {
    code_.line("{0} = RowTeam::find({1}, {0}, {2}, [](auto... pair) {{ return wins_{3}(pair...); }});",
               accumulator.position, accumulator.value, shared_memory_for(kExtremeBytes), name_of(term.reducer));
    return;
  }
  const std::array<std::string, 2> operands{"a", "b"};
  code_.line("{0} = RowTeam::{1}({0}, {2}, []({3} a, {3} b) {{ return {4}; }});", accumulator.value,
             has_several_rows() ? "reduce_lanes" : "reduce",
             shared_memory_for(static_cast<int>(bytes_of(dtype, place_.rows.width))), dialect().type(dtype),
             spell(dialect(), combiner_of(term.reducer), dtype, dtype, operands));
}

int RowWriter::shared_memory_for(int value_bytes) {
  if (team_.span() <= kWarpThreads) return 0;
  const auto bytes =
      static_cast<int>(round_up(part_.threads / kWarpThreads * team_.stride * value_bytes, kVectorBytes));
  if (next_shared_byte_ + bytes > first_shared_byte_ + kAmpleSharedBytes) {
    code_.line("__syncthreads();");
    next_shared_byte_ = first_shared_byte_;
  }
  part_.shared_bytes = std::max(part_.shared_bytes, next_shared_byte_ + bytes);
  return std::exchange(next_shared_byte_, next_shared_byte_ + bytes);
}

}  // namespace fusile::cuda
