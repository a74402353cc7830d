// Two stable sorts of rows in shared memory. A merge sort does the least work on long rows, but has barriers around
// each of its rounds, and only one block for a row. Counting the keys that precede each key gives its place at once:
// that is faster for short rows, and for a few long ones, which it spreads over all multiprocessors.
#include <algorithm>
#include <cmath>

#include "backend/gpu/collectives.h"
#include "backend/gpu/loops.h"
#include "backend/gpu/machine.h"
#include "backend/gpu/rows/schedules.h"
#include "nest/term_tests.h"

namespace fusile {
namespace {

// As timed on an H200, where comparisons issue at half the rate. In instructions: for one rival in counting, with and
// without asking on which side it lies, for a key from memory, for one step of a bisection or a merge, and for a swap.
constexpr double kInstructionsToCount = 14;
constexpr double kInstructionsToCountOneSide = 7;
constexpr double kInstructionsOfKey = 60;
constexpr double kInstructionsOfProbe = 20;
constexpr double kInstructionsToSwap = 8;
// The least cycles that a thread takes for a rival, a probe and a key from memory, since each waits for the one before.
constexpr double kCyclesToCount = 30;
constexpr double kCyclesOfProbe = 80;
constexpr double kCyclesToFetchKey = 150;
// A multiprocessor issues an instruction for so many threads in a cycle.
constexpr double kThreadsPerCycle = 128;
// Tuning tries the slower method too, if the estimates are this close.
constexpr double kSortsWorthTiming = 3;
// More would spare rounds, but leave too few threads to hide the waits of each.
constexpr int kMostMergedKeys = 9;
// The loads of a thread that are in flight.
constexpr int kKeysInFlight = 8;

struct Keys {
  TermId term = kNoTerm;
  DType dtype = DType::Int64;
  Expr rows;
  Expr length;
  /// The greatest length.
  int longest = 0;
};

Keys keys_of(const Task& task) {
  const Nest& nest = task.nest;
  const auto [store, along, rows, length] = whole_rows(nest);
  const Term& stored = nest.terms[store.value];
  const bool is_narrow = applies(stored, Op::Cast) && nest.terms[stored.operands.front()].dtype == DType::Int32;
  const TermId key = is_narrow ? stored.operands.front() : store.value;
  // A guard of `split_long_sorts` holds a symbolic length to the limit.
  return {key, nest.terms[key].dtype, rows, length,
          static_cast<int>(std::min(length.bounds().max, task.target.longest_sort))};
}

/// Writes `body` at one key, if the nest has it.
void at_key(const Scope& outside, const Keys& keys, const Expr& row, const Expr& position,
            const std::function<void(Scope&)>& body) {
  Scope scope = outside;
  const Nest& nest = scope.nest();
  write_within(scope, {{row, keys.rows}, {position, keys.length}}, [&](Scope& inside) {
    inside.bind(ids_in(nest.rows), inside.declare_index(Row, keys.rows, "row", row));
    inside.bind(ids_in(nest.stores.front().axes & ~nest.rows),
                inside.declare_index(Column, keys.length, "at", position));
    body(inside);
  });
}

void store_position(Scope& scope, const std::string& position, DType dtype) {
  const Store& store = scope.nest().stores.front();
  const Dialect& dialect = scope.dialect();
  scope.code().append(
      dialect.store(store.tensor, scope.offset(store.offset), dialect.cast(position, dtype, DType::Int64)));
}

/// The time of blocks that each issue `instructions` for all their threads, and take at least `latency`.
double cycles_of_blocks(const Task& task, double blocks, double instructions, double latency) {
  return std::max(std::ceil(blocks / task.target.workers) * instructions * kBlockThreads / kThreadsPerCycle, latency);
}

/// Each thread sorts a few keys in its registers. In each round that follows, it finds by bisection where its share of
/// a pair of merged runs begins (the merge path), and merges that share.
class MergeSort {
 public:
  MergeSort(const Task& task, Keys keys) : task_(task), keys_(std::move(keys)) {
    const int largest = task.kernel.nests.size() > 1 ? kBlockThreads : task.machine.limits().largest_block;
    for (;; team_ *= 2) {
      // With an odd number, the shares of a warp begin in different banks of shared memory.
      share_ = static_cast<int>(ceil_divide(keys_.longest, team_)) | 1;
      if (team_ == largest || (share_ <= kMostMergedKeys && bytes() <= task.target.local_bytes)) break;
    }
  }

  [[nodiscard]] Part part() const {
    return {.kind = PartKind::Reduce,
            .blocks = ceil_div(keys_.rows, together()),
            .shared_bytes = bytes(),
            .threads = threads()};
  }

  [[nodiscard]] double cycles(double rows) const {
    const double rounds = std::log2(team_);
    const double probes = rounds * (((rounds + 1) / 2) + std::log2(share_) + share_);
    const double instructions =
        (probes * kInstructionsOfProbe) + (share_ * (kInstructionsOfKey + (share_ * kInstructionsToSwap / 2)));
    return cycles_of_blocks(task_, std::ceil(rows / together()), instructions * threads() / kBlockThreads,
                            (probes * kCyclesOfProbe) + (share_ * kCyclesToFetchKey));
  }

  void operator()(Part& part) const {
    begin_writing(part,
                  fmt::format("Sorts rows of {} by merging, {} to a block.", to_string(keys_.length), together()));
    PartScope top(task_, part);
    const Scope& scope = top.scope;
    Code& code = part.code;
    const Dialect& dialect = scope.dialect();
    // A merge looks one key beyond its run.
    const Shared keys(scope, part, "keys", {keys_.dtype}, slots() + 1);
    const Shared places(scope, part, "places", {DType::Int32}, slots());
    const int room = team_ * share_;
    const auto for_each_slot = [&](const std::function<void(const Scope&, const Expr&)>& body) {
      write_unrolled(scope, InTile, "turn", share_,
                     [&](Scope& inside, const Expr& turn) { body(inside, (turn * threads()) + top.thread); });
    };
    const auto at_slot = [&](const Scope& inside, const Expr& slot, const std::function<void(Scope&)>& body) {
      at_key(inside, keys_, (top.block * together()) + floor_div(slot, room), mod(slot, room), body);
    };

    code.line("{};", dialect.variable_of({keys_.dtype}, "key", {share_}));
    code.line("{};", dialect.variable_of({DType::Int32}, "place", {share_}));
    // Rows are filled up with keys that stay last.
    for_each_slot([&](const Scope& inside, const Expr& slot) {
      code.line("key[turn] = {};", dialect.literal(keys_.dtype, highest_of(keys_.dtype)));
      at_slot(inside, slot, [&](Scope& at) { code.line("key[turn] = {};", at.value(keys_.term)); });
    });
    for_each_slot([&](Scope inside, const Expr& slot) { code.append(keys.write(inside.index(slot), "key[turn]")); });
    write_barrier(scope);
    const std::string own = fmt::format("thread * {} + n", share_);
    write_unrolled(scope, "n", share_, [&] {
      code.line("key[n] = {};", keys.read(own));
      code.line("place[n] = thread % {} * {} + n;", team_, share_);
    });
    write_own_sort(scope);

    Scope rounds = scope;
    code.open("for ({} = 1; runs * {} < {}; runs *= 2)", dialect.variable(DType::Int32, "runs"), share_,
              rounds.index(min(keys_.length, room), DType::Int32));
    write_unrolled(scope, "n", share_, [&] {
      code.append(keys.write(own, "key[n]"));
      code.append(places.write(own, "place[n]"));
    });
    write_barrier(scope);
    write_merge(scope, keys, places);
    write_barrier(scope);
    code.close();

    write_unrolled(scope, "n", share_, [&] { code.append(places.write(own, "place[n]")); });
    write_barrier(scope);
    for_each_slot([&](const Scope& inside, const Expr& slot) {
      at_slot(inside, slot, [&](Scope& at) { store_position(at, places.read(at.index(slot)), DType::Int32); });
    });
  }

 private:
  [[nodiscard]] int threads() const { return std::max(team_, kBlockThreads); }
  /// Short rows share a block.
  [[nodiscard]] int together() const { return threads() / team_; }
  [[nodiscard]] i64 slots() const { return i64{threads()} * share_; }
  [[nodiscard]] int bytes() const {
    const Dialect& dialect = task_.machine.dialect();
    return Shared::bytes(dialect, {keys_.dtype}, slots() + 1) + Shared::bytes(dialect, {DType::Int32}, slots());
  }

  /// An odd-even transposition sort, which is stable since only neighbours change places.
  void write_own_sort(const Scope& scope) const {
    Code& code = scope.code();
    write_unrolled(scope, "pass_number", share_, [&] {
      write_unrolled(scope, "pair", share_ / 2, [&] {
        const std::string low = scope.declare(DType::Int32, "low", "2 * pair + pass_number % 2");
        code.open("if (key[{0} + 1] < key[{0}])", low);
        for (const auto& [name, dtype] : {std::pair("key", keys_.dtype), std::pair("place", DType::Int32)}) {
          const std::string held = scope.declare(dtype, "held", fmt::format("{}[{}]", name, low));
          code.line("{0}[{1}] = {0}[{1} + 1];", name, low);
          code.line("{}[{} + 1] = {};", name, low, held);
        }
        code.close();
      });
    });
  }

  /// Of two runs that `runs` threads each have sorted. Of equal keys, those of the first stay first.
  void write_merge(const Scope& scope, const Shared& keys, const Shared& places) const {
    Code& code = scope.code();
    const Dialect& dialect = scope.dialect();
    const auto constant = [&](std::string_view name) { return dialect.constant(DType::Int32, name); };
    code.line("{} = runs * {};", constant("run"), share_);
    code.line("{} = (thread & (-2 * runs)) * {} + run;", constant("middle"), share_);
    code.line("{} = (thread & (2 * runs - 1)) * {};", constant("before"), share_);
    code.line("{} = middle - run + max(before - run, 0);", dialect.variable(DType::Int32, "left"));
    code.line("{} = 2 * middle - run + before;", constant("both"));
    code.open("for ({} = middle - run + min(before, run); left < bound;)", dialect.variable(DType::Int32, "bound"));
    code.line("{} = (left + bound) >> 1;", constant("probe"));
    code.line("if ({} <= {}) {{ left = probe + 1; }} else {{ bound = probe; }}", keys.read("probe"),
              keys.read("both - 1 - probe"));
    code.close();
    code.line("{} = both - left;", dialect.variable(DType::Int32, "right"));
    code.line("{} = {};", dialect.variable(keys_.dtype, "left_key"), keys.read("left"));
    code.line("{} = {};", dialect.variable(keys_.dtype, "right_key"), keys.read("right"));
    write_unrolled(scope, "n", share_, [&] {
      const std::string is_right = scope.declare(
          DType::Bool, "is_right", "(right < middle + run) & ((left >= middle) | (right_key < left_key))");
      const auto either = [&](DType dtype, const std::string& right, const std::string& left) {
        return scope.apply(Op::Select, dtype, {is_right, right, left});
      };
      const std::string taken = scope.declare(DType::Int32, "taken", either(DType::Int32, "right", "left"));
      code.line("key[n] = {};", either(keys_.dtype, "right_key", "left_key"));
      code.line("place[n] = {};", places.read(taken));
      const std::string next = scope.declare(keys_.dtype, "next", keys.read(taken + " + 1"));
      code.line("if ({0}) {{ right++; right_key = {1}; }} else {{ left++; left_key = {1}; }}", is_right, next);
    });
  }

  Task task_;
  Keys keys_;
  /// The threads of a row, and the keys of each.
  int team_ = 1;
  int share_ = 1;
};

/// A team counts for each key. A block takes some whole rows, or a share of one, all of whose keys it must hold.
class CountingSort {
 public:
  CountingSort(const Task& task, Keys keys, int team)
      : task_(task),
        keys_(std::move(keys)),
        team_{.size = team},
        together_(std::max(teams() / keys_.longest, 1)),
        shares_(ceil_divide(keys_.longest, teams())) {}

  [[nodiscard]] Part part() const {
    return {.kind = PartKind::Reduce, .blocks = ceil_div(keys_.rows, together_) * shares_, .shared_bytes = bytes()};
  }

  [[nodiscard]] int bytes() const {
    return Shared::bytes(task_.machine.dialect(), {keys_.dtype}, i64{together_} * keys_.longest) +
           Collectives::bytes_to_reduce(task_, kBlockThreads, team_, std::array{ValueType{DType::Int32}});
  }

  [[nodiscard]] double cycles(double rows) const {
    const double fetched = std::ceil(static_cast<double>(together_) * keys_.longest / kBlockThreads);
    const double counted = std::ceil(static_cast<double>(keys_.longest) / team_.size);
    return cycles_of_blocks(task_, std::ceil(rows / together_) * static_cast<double>(shares_),
                            (counted * (takes_sides() ? kInstructionsToCountOneSide : kInstructionsToCount)) +
                                (fetched * kInstructionsOfKey),
                            (counted * kCyclesToCount) + (fetched * kCyclesToFetchKey));
  }

  void operator()(Part& part) const {
    begin_writing(part, fmt::format("Sorts rows of {} by counting, with {} threads to a key.", to_string(keys_.length),
                                    team_.size));
    PartScope top(task_, part);
    Scope& scope = top.scope;
    Code& code = part.code;
    const int longest = keys_.longest;
    const Shared held(scope, part, "keys", {keys_.dtype}, i64{together_} * longest);
    const Expr first_row = floor_div(top.block, shares_) * together_;

    Scope reading = scope;
    const Expr slot =
        open_loop(reading, InTile, "slot", top.thread, i64{together_} * longest, part.threads, kKeysInFlight);
    at_key(reading, keys_, first_row + floor_div(slot, longest), mod(slot, longest),
           [&](Scope& inside) { code.append(held.write(inside.index(slot), inside.value(keys_.term))); });
    code.close();
    write_barrier(scope);

    const Expr own = (mod(top.block, shares_) * teams()) + team_.number(top.thread);
    const Expr line = floor_div(own, longest);
    const Expr position = mod(own, longest);
    const auto at_own_key = [&](const std::function<void(Scope&)>& body) {
      write_within(scope, {{line, together_}},
                   [&](const Scope& inside) { at_key(inside, keys_, first_row + line, position, body); });
    };
    code.line("{} = 0;", scope.dialect().variable(DType::Int32, "place"));
    at_own_key([&](Scope& inside) { write_count(inside, held, line * longest, position, team_.member(top.thread)); });
    Collectives(task_, part, Scratch::Use::Once).reduce(scope, team_, {"place", {DType::Int32}}, Op::Add);
    write_within(scope, {{team_.member(top.thread), 1}}, [&](Scope& /*first*/) {
      at_own_key([&](Scope& inside) {
        const Nest& nest = task_.nest;
        inside.bind(ids_in(nest.stores.front().axes & ~nest.rows), inside.adopt_index(InTile, keys_.length, {"place"}));
        store_position(inside, inside.index(position, DType::Int32), DType::Int32);
      });
    });
  }

 private:
  [[nodiscard]] int teams() const { return kBlockThreads / team_.size; }
  /// Whether the keys before a key and those after it have a loop each. In a short row, a warp's loops would diverge.
  [[nodiscard]] bool takes_sides() const { return shares_ > 1; }

  /// Adds to `place` those of the member's rivals that precede the key. The row begins at `first` in `held`.
  void write_count(Scope& scope, const Shared& held, const Expr& first, const Expr& position,
                   const Expr& member) const {
    const std::string key = scope.declare(keys_.dtype, "key", held.read(scope.index(first + position)));
    const Expr own = scope.declare_index(Depth, keys_.longest, "own", position);
    const Expr length = min(keys_.length, keys_.longest);
    const auto count = [&](const Expr& begin, const Expr& end, const auto& precedes) {
      Scope inside = scope;
      const Expr other = open_loop(inside, InTile, "other", begin, end, team_.size, kKeysInFlight);
      const std::string rival = inside.declare(keys_.dtype, "rival", held.read(inside.index(first + other)));
      scope.code().line("place += i32({});", precedes(rival, inside.index(other)));
      scope.code().close();
    };
    if (!takes_sides()) {
      count(member, length, [&](const std::string& rival, const std::string& other) {
        return fmt::format("({0} < {1}) | (({0} == {1}) & ({2} < {3}))", rival, key, other, scope.index(own));
      });
      return;
    }
    count(member, own, [&](const std::string& rival, const std::string&) { return rival + " <= " + key; });
    count(own + member, length, [&](const std::string& rival, const std::string&) { return rival + " < " + key; });
  }

  Task task_;
  Keys keys_;
  Team team_;
  int together_;
  i64 shares_;
};

}  // namespace

Schedule schedule_sort(const Task& task) {
  const Keys keys = keys_of(task);
  const double rows = task.typical(keys.rows);
  const MergeSort merging(task, keys);
  int team = 1;
  for (int size = 2; size <= task.target.lanes; size *= 2) {
    if (CountingSort(task, keys, size).cycles(rows) < CountingSort(task, keys, team).cycles(rows)) team = size;
  }
  const CountingSort counting(task, keys, team);

  std::vector<Schedule> ranked{{merging.part(), merging.cycles(rows), merging}};
  const double ratio = counting.cycles(rows) / merging.cycles(rows);
  if (ratio < kSortsWorthTiming) {
    ranked.insert(ratio < 1 ? ranked.begin() : ranked.end(), {counting.part(), counting.cycles(rows), counting});
  }
  if (ratio * kSortsWorthTiming < 1) ranked.pop_back();
  Schedule chosen = ranked[task.kernel.schedule % ranked.size()];
  chosen.part.schedules = static_cast<int>(ranked.size());
  return chosen;
}

}  // namespace fusile
