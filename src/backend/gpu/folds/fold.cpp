#include "backend/gpu/folds/fold.h"

#include <algorithm>
#include <deque>

#include "backend/gpu/collectives.h"
#include "backend/gpu/folds/fold_plan.h"
#include "backend/gpu/loops.h"
#include "backend/gpu/shared_array.h"
#include "support/text.h"

namespace fusile {
namespace {

// A member of a team takes so many neighbours in turn, which the compiler reads from shared memory as one vector.
constexpr int kRunOfMember = 4;

using SlotValues = std::map<FoldSlot, std::string>;

/// What all phases write with.
struct FoldContext {
  const Kernel& kernel;
  const Target& target;
  const Machine& machine;
  const FoldPlan& plan;
  Part& part;
  Collectives collectives;
  /// By buffer.
  std::map<int, Shared> arrays;
};

class PhaseWriter {
 public:
  PhaseWriter(FoldContext& context, const FoldPhase& phase)
      : context_(context),
        fold_(*context.kernel.fold),
        phase_(phase),
        nest_(phase.nest),
        task_{nest_, context.kernel, context.target, context.kernel.typical_sizes, context.machine},
        top_(task_, context.part),
        code_(context.part.code),
        member_(mod(top_.thread, phase.team)) {
    for (const auto& [buffer, array] : context.arrays) {
      top_.scope.keep_on_chip(buffer, ValueType::kScalar, std::bind_front(&Shared::read, &array),
                              std::bind_front(&Shared::write, &array));
    }
  }

  /// Before the first step. `registers` is how many more loads may be held there.
  void prepare(int& registers) {
    if (!phase_.is_fixed) return;
    is_own_ = place(top_.scope, floor_div(top_.thread, phase_.team));
    for (const FoldSlot& slot : phase_.held) {
      std::string value = at(top_.scope, slot.axes, slot.turn).value(slot.term);
      if (registers-- <= 0) {
        const Shared array(top_.scope, context_.part, "weights", {nest_.terms[slot.term].dtype}, context_.part.threads);
        code_.append(array.write("thread", value));
        value = array.read("thread");
      }
      held_[slot] = std::move(value);
    }
    for (int step = 0; step < context_.plan.unrolled_steps; ++step) {
      SlotValues& ahead = ahead_.emplace_back();
      for (const FoldSlot& slot : phase_.fetched)
        ahead[slot] = top_.scope.declare_variable({nest_.terms[slot.term].dtype}, "ahead");
    }
    fetch(top_.scope, 0);
    for_each_private_state([&](const FoldSweep& sweep, int turn, int position) {
      const Store& store = nest_.stores[position];
      const std::string name = top_.scope.declare_variable({nest_.terms[store.value].dtype}, "state");
      const std::string offset = at(top_.scope, sweep.axes, turn).index(store.offset, DType::Int32);
      code_.line("{} = {};", name, context_.arrays.at(store.tensor).read(offset));
      states_[{position, turn}] = name;
    });
  }

  /// At the start of a trip of the loop over the steps, whose counter is `trip`.
  void begin_trip(const IndexPrinter::Text& trip, const Expr& trips) {
    in_trip_ = top_.scope;
    first_step_ = in_trip_->adopt_index(InTile, trips, trip) * context_.plan.unrolled_steps;
    fetched_ = ahead_;
    for (SlotValues& values : fetched_) {
      for (auto& [slot, name] : values) name = in_trip_->declare(nest_.terms[slot.term].dtype, "fetched", name);
    }
    fetch(*in_trip_, first_step_ + context_.plan.unrolled_steps);
  }

  void write_step(int number) {
    code_.open_block();
    Scope scope = *in_trip_;
    const Expr step = first_step_ + number;
    const bool is_certain = number == 0 || exact_div(fold_.steps, context_.plan.unrolled_steps);
    scope.bind(std::array{phase_.step_axis}, is_certain ? step : min(step, fold_.steps - 1));
    is_real_ = is_certain ? "" : scope.declare(DType::Bool, "is_real", scope.index(fold_.steps - step) + " > 0");
    given_ = held_;
    if (phase_.is_fixed) given_.insert(fetched_[number].begin(), fetched_[number].end());
    give_private_states(scope);
    write(scope);
    code_.close();
  }

  /// After the last step.
  void release_private_states() {
    for_each_private_state([&](const FoldSweep& sweep, int turn, int position) {
      Scope scope = at(top_.scope, sweep.axes, turn);
      scope.give(nest_.stores[position].value, states_.at({position, turn}));
      write_if(scope, {is_own_, has_turn(scope, sweep.axes, turn)},
               [&](Scope& own) { own.store(nest_.stores[position]); });
    });
  }

  /// For a phase before or after the steps.
  void write_once() {
    code_.open_block();
    write(top_.scope);
    code_.close();
  }

 private:
  /// Moves to the row and the point of the block that a team wants. One past the last repeats that, so that it
  /// reaches each shuffle and barrier. Returns the condition under which it does not.
  std::string place(Scope& scope, const Expr& wanted) const {
    const int block_rows = context_.plan.block_rows;
    const Expr points = nest_.extent(phase_.points);
    const Expr all_rows = product(fold_.rows);
    const Expr first_row = top_.block * block_rows;
    const Expr rows = exact_div(all_rows, block_rows) ? block_rows : min(all_rows - first_row, block_rows);
    const bool is_certain = provably_at_most(wanted + 1, rows * points);
    const Expr item = scope.declare_index(Column, points * block_rows, "item", min(wanted, (rows * points) - 1));
    const Expr local_row = floor_div(item, points);
    scope.bind(std::array{phase_.local_row_axis}, local_row);
    scope.bind(phase_.row_axes, scope.declare_index(Row, all_rows, "row", first_row + local_row));
    scope.bind(ids_in(phase_.points), mod(item, points));
    return is_certain ? "" : scope.declare(DType::Bool, "is_own", scope.index((rows * points) - wanted) + " > 0");
  }

  /// Where a member wants to be in a sweep along `axes`.
  [[nodiscard]] Expr position_of(IndexSet axes, int turn) const {
    const bool has_runs =
        nest_.count(TermKind::Contract) > 0 && exact_div(nest_.extent(axes), phase_.team * kRunOfMember);
    const int run = has_runs ? kRunOfMember : 1;
    return ((member_ + (turn / run * phase_.team)) * run) + (turn % run);
  }

  /// The condition under which that place exists.
  std::string has_turn(Scope& scope, IndexSet axes, int turn) const {
    const Expr left = nest_.extent(axes) - position_of(axes, turn);
    return provably_at_most(1, left) ? "" : scope.index(left) + " > 0";
  }

  [[nodiscard]] Scope at(Scope scope, IndexSet axes, int turn) const {
    scope.bind(ids_in(axes), min(position_of(axes, turn), nest_.extent(axes) - 1));
    give(scope, axes, turn);
    return scope;
  }

  void give(Scope& scope, IndexSet axes, int turn) const {
    for (const auto& [slot, value] : given_) {
      if (slot.axes == axes && slot.turn == turn) scope.give(slot.term, value);
    }
  }

  /// An empty condition holds.
  void write_if(Scope scope, std::vector<std::string> conditions, const std::function<void(Scope&)>& body) const {
    std::erase(conditions, "");
    if (!conditions.empty()) code_.open("if ({})", join(conditions, " && "));
    body(scope);
    if (!conditions.empty()) code_.close();
  }

  void fetch(const Scope& scope, const Expr& first_step) const {
    for (int number = 0; const SlotValues& ahead : ahead_) {
      Scope in_step = scope;
      in_step.bind(std::array{phase_.step_axis}, min(first_step + number++, fold_.steps - 1));
      for (const auto& [slot, name] : ahead) {
        Scope own = in_step;
        own.bind(ids_in(slot.axes), min(position_of(slot.axes, slot.turn), nest_.extent(slot.axes) - 1));
        code_.line("{} = {};", name, own.value(slot.term));
      }
    }
  }

  [[nodiscard]] bool is_private_state(const Store& store) const {
    return context_.plan.is_private && phase_.is_fixed && context_.arrays.contains(store.tensor);
  }

  void for_each_private_state(const std::function<void(const FoldSweep&, int turn, int store)>& visit) const {
    for (const FoldSweep& sweep : phase_.sweeps) {
      for (const int store : sweep.stores) {
        if (!is_private_state(nest_.stores[store])) continue;
        for (int turn = 0; turn < sweep.turns.value(); ++turn) visit(sweep, turn, store);
      }
    }
  }

  void give_private_states(const Scope& scope) {
    for_each_private_state([&](const FoldSweep& sweep, int turn, int position) {
      const int next = nest_.stores[position].tensor;
      const int current = std::ranges::find(fold_.states, next, &std::pair<int, int>::second)->first;
      for (TermId id = 0; id < std::ssize(nest_.terms); ++id) {
        const Term& load = nest_.terms[id];
        if (load.kind != TermKind::Load || load.tensor != current) continue;
        given_[{id, sweep.axes, turn}] = scope.declare(load.dtype, "before", states_.at({position, turn}));
      }
    });
  }

  void write(Scope scope) {
    if (!phase_.is_fixed) {
      const int teams = context_.part.threads / phase_.team;
      const Expr rounds = ceil_div(nest_.extent(phase_.points) * context_.plan.block_rows, teams);
      const Expr round = open_loop(scope, Batch, "turn", 0, rounds);
      is_own_ = place(scope, (round * teams) + floor_div(top_.thread, phase_.team));
    }
    give(scope, 0, 0);
    for (const FoldSweep& sweep : phase_.sweeps) {
      scope.hoist(sweep.roots(nest_), sweep.axes);
      if (sweep.results.empty()) {
        write_stores(scope, sweep);
      } else {
        write_reductions(scope, sweep);
      }
    }
    if (!phase_.is_fixed) code_.close();
  }

  /// `body` gets the turn, and the condition under which the member has one.
  void for_each_turn(const Scope& scope, const FoldSweep& sweep,
                     const std::function<void(Scope&, int, const std::string&)>& body) const {
    for (int turn = 0; turn < sweep.turns.value_or(0); ++turn) {
      Scope own = at(scope, sweep.axes, turn);
      body(own, turn, has_turn(own, sweep.axes, turn));
    }
    if (sweep.turns) return;
    Scope inside = scope;
    inside.bind(ids_in(sweep.axes), open_loop(inside, Depth, "along", member_, nest_.extent(sweep.axes), phase_.team,
                                              context_.machine.limits().unrolled_turns / 2));
    body(inside, 0, "");
    code_.close();
  }

  void write_reductions(Scope& scope, const FoldSweep& sweep) {
    std::vector<Scope::Accumulator> accumulators;
    accumulators.reserve(sweep.results.size());
    for (const TermId id : sweep.results) accumulators.push_back(scope.start(id));
    for_each_turn(scope, sweep, [&](Scope& own, int /*turn*/, const std::string& exists) {
      write_if(own, {exists}, [&](Scope& inside) {
        for (const Scope::Accumulator& accumulator : accumulators) inside.accumulate(accumulator);
      });
    });
    std::vector<Collectives::Variable> partial;
    partial.reserve(accumulators.size());
    for (const auto& [term, value, position] : accumulators) partial.push_back({value, {nest_.terms[term].dtype}});
    context_.collectives.reduce(scope, {.size = phase_.team}, partial, [&](auto /*own*/, Collectives::Scalars other) {
      for (std::size_t n = 0; n < accumulators.size(); ++n) scope.merge(accumulators[n], other[n], "");
    });
    for (const Scope::Accumulator& accumulator : accumulators) scope.finish(accumulator);
  }

  void write_stores(const Scope& scope, const FoldSweep& sweep) const {
    for_each_turn(scope, sweep, [&](Scope& own, int turn, const std::string& exists) {
      std::vector<int> stored;
      for (const int position : sweep.stores) {
        const std::string value = own.value(nest_.stores[position].value);
        if (!is_private_state(nest_.stores[position])) {
          stored.push_back(position);
          continue;
        }
        write_if(own, {is_real_}, [&](Scope&) { code_.line("{} = {};", states_.at({position, turn}), value); });
      }
      if (stored.empty()) return;
      write_if(own, {is_real_, is_own_, exists}, [&](Scope& inside) {
        for (const int position : stored) inside.store(nest_.stores[position]);
      });
    });
  }

  FoldContext& context_;
  const SerialFold& fold_;
  const FoldPhase& phase_;
  const Nest& nest_;
  Task task_;
  PartScope top_;
  Code& code_;
  Expr member_;

  SlotValues held_;
  /// For each step of a trip: the variables for the next trip's loads, and this trip's values.
  std::vector<SlotValues> ahead_;
  std::vector<SlotValues> fetched_;
  /// By store and turn.
  std::map<std::pair<int, int>, std::string> states_;
  std::optional<Scope> in_trip_;
  Expr first_step_;

  // Of the code being written. An empty condition holds.
  SlotValues given_;
  std::string is_own_;
  std::string is_real_;
};

void declare_arrays(FoldContext& context, const Scope& scope) {
  const SerialFold& fold = *context.kernel.fold;
  const auto declare = [&](int buffer, const char* stem, int copies) {
    const i64 count = fold.on_chip.at(buffer).bounds().max * context.plan.block_rows * copies;
    return context.arrays
        .try_emplace(buffer, scope, context.part, stem, ValueType{context.kernel.buffers[buffer].dtype}, count)
        .first->second;
  };
  for (const auto& [current, next] : fold.states) {
    context.arrays.emplace(next, declare(current, "states", context.plan.is_private ? 1 : 2));
  }
  for (const auto& [buffer, elements] : fold.on_chip) declare(buffer, "passed", 1);
}

}  // namespace

Part write_fold(const Kernel& kernel, const Target& target, const Machine& machine) {
  const SerialFold& fold = *kernel.fold;
  const FoldPlan plan = plan_fold(kernel, target, machine).value();
  Part part{.kind = PartKind::Fold, .blocks = ceil_div(product(fold.rows), plan.block_rows), .threads = plan.threads};
  begin_writing(part, fmt::format("A fold of {} steps over {} rows, {} to a block.", to_string(fold.steps),
                                  to_string(product(fold.rows)), plan.block_rows));
  const Task task{kernel.nests.front(), kernel, target, kernel.typical_sizes, machine};
  FoldContext context{kernel, target, machine, plan, part, {task, part, Scratch::Use::InLoop}};
  Scope scope(plan.phases.front().nest, machine.dialect(), part.code);
  declare_arrays(context, scope);
  std::deque<PhaseWriter> step;
  const auto write_once = [&](std::size_t position) {
    PhaseWriter(context, plan.phases[position]).write_once();
    write_barrier(scope);
  };

  for (std::size_t position = 0; position < fold.step_begin; ++position) write_once(position);
  for (int registers = plan.held_in_registers; fold.step_begin + step.size() < fold.step_end;) {
    step.emplace_back(context, plan.phases[fold.step_begin + step.size()]).prepare(registers);
  }
  const Expr trips = ceil_div(fold.steps, plan.unrolled_steps);
  const IndexPrinter::Text trip{scope.index(open_loop(scope, InTile, "trip", 0, trips, 1, 1)), index_type(trips)};
  for (PhaseWriter& phase : step) phase.begin_trip(trip, trips);
  for (int number = 0; number < plan.unrolled_steps; ++number) {
    for (PhaseWriter& phase : step) {
      phase.write_step(number);
      if (!plan.is_private) write_barrier(scope);
    }
  }
  part.code.close();
  if (plan.is_private) {
    write_barrier(scope);
    step.front().release_private_states();
    write_barrier(scope);
  }
  for (std::size_t position = fold.step_end; position < plan.phases.size(); ++position) write_once(position);
  return part;
}

}  // namespace fusile
