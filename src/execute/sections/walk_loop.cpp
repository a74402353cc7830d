// The part of a walk that repeats a loop.
#include <algorithm>
#include <utility>

#include "execute/sections/walk.h"
#include "support/progress.h"
#include "support/text.h"

namespace fusile::sections {
namespace {

// The room that a stack starts with where the number of trips is not known. It doubles when it is full.
constexpr i64 kFirstRows = 16;

/// `steady` for a tensor that has one axis more in front.
Steadiness with_axis(Steadiness steady, bool is_steady) {
  steady.sizes = (steady.sizes << 1U).set(0, is_steady);
  return {.sizes = steady.sizes};
}

}  // namespace

/// The rows that the trips of a loop leave, one after the other in memory.
class Stack {  // NOLINT(misc-use-internal-linkage): a member of a class that a header names
 public:
  /// The executor is null in a shape-only run.
  Stack(Executor* executor, i64 expected_rows) : executor_(executor), expected_rows_(expected_rows) {}

  /// Puts `row`, which has no array yet, where the next one goes.
  void place_next(Datum& row) {
    if (!row_) row_ = Datum{row.dtype, row.shape, row.steady};
    if (row.dtype != row_->dtype || row.shape != row_->shape) {
      fail("the rows of a stacked output differ: {}{} in the first trip, and {}{} in trip {}", name_of(row_->dtype),
           shape_text(row_->shape), name_of(row.dtype), shape_text(row.shape), rows_ + 1);
    }
    if (executor_ == nullptr) return;
    if (rows_ == capacity_) grow();
    executor_->place(row, memory_, bytes_of_rows(rows_));
  }

  void push(const DatumPtr& row) {
    Datum next{row->dtype, row->shape, row->steady};
    place_next(next);
    if (next.array && (!row->array || row->array->data() != next.array->data())) executor_->copy(*next.array, row);
    ++rows_;
  }

  /// For a stack without rows, or a shape-only run that skips trips.
  void pretend(const Datum& row, i64 rows) {
    row_ = Datum{row.dtype, row.shape, row.steady};
    rows_ = rows;
  }

  [[nodiscard]] DatumPtr all(bool has_steady_length) {
    auto stacked = std::make_shared<Datum>(row_.value());
    if (stacked->shape.size() == kMaxRank) fail("a stacked output would have a rank above the limit of {}", kMaxRank);
    stacked->shape.insert(stacked->shape.begin(), rows_);
    stacked->steady = with_axis(stacked->steady, has_steady_length);
    if (executor_ != nullptr) executor_->place(*stacked, memory_ ? memory_ : executor_->allocate(0));
    return stacked;
  }

 private:
  [[nodiscard]] std::size_t bytes_of_rows(i64 rows) const {
    return bytes_of(row_->dtype, checked_multiply(element_count(*row_), rows));
  }

  void grow() {
    const DatumPtr so_far = rows_ != 0 ? all(false) : nullptr;
    capacity_ = std::max(expected_rows_, 2 * capacity_);
    memory_ = executor_->allocate(bytes_of_rows(capacity_));
    if (so_far) executor_->copy(all(false)->array.value(), so_far);
  }

  Executor* executor_;
  i64 expected_rows_;
  std::optional<Datum> row_;
  Memory memory_;
  i64 rows_ = 0;
  i64 capacity_ = 0;
};

class Walk::Trips {
 public:
  Trips(Walk& walk, const flow::Statement& statement, const flow::Loop& loop)
      : walk_(walk), statement_(statement), loop_(loop) {
    const std::span<const flow::Variable> operands = statement.operands;
    for (const flow::Variable initial : operands.subspan(flow::Loop::kFirstCarriedOperand, loop.carried)) {
      // What is carried is there to change, so its first numbers are no constants.
      const auto datum = std::make_shared<Datum>(*walk.frame_.values[initial]);
      datum->steady.numbers.reset();
      carried_.push_back(datum);
    }
    for (const flow::Variable scanned : operands.subspan(flow::Loop::kFirstCarriedOperand + loop.carried)) {
      walk.make_addressable(scanned);
      scanned_.push_back(walk.frame_.values[scanned]);
    }
    if (operands[0] != flow::kAbsent) {
      const DatumPtr limit = walk.frame_.values[operands[0]];
      limit_ = walk.read_scalar(limit);
      has_steady_limit_ = limit->steady.numbers[0];
    }
    if (operands[1] != flow::kAbsent) goes_on_ = walk.read_scalar(walk.frame_.values[operands[1]]);
    const i64 expected = is_counted() ? limit_.value_or(0) : std::min(limit_.value_or(0), kFirstRows);
    stacks_.resize(loop.rows.size(), Stack(walk.executor_, expected));
  }

  std::vector<DatumPtr> run() && {
    while (goes_on_ != 0 && trip_ < limit_.value_or(Interval{}.max)) {
      allow_interrupt();
      if (walk_.executor_ != nullptr) {
        if (trip_ == 0) release_initial_values();
        make_trip();
      } else if (make_shape_only_trip()) {
        break;
      }
    }
    if (trip_ == 0 && (walk_.visitor_ || !stacks_.empty())) find_empty_stacks();
    std::vector<DatumPtr> results = std::move(carried_);
    for (Stack& stack : stacks_) results.push_back(stack.all(has_steady_limit_ && trip_ == limit_ && never_stops_));
    return results;
  }

 private:
  [[nodiscard]] bool is_counted() const { return loop_.body.results.front() == flow::kAbsent; }

  /// So that an update in the first trip may take their memory.
  void release_initial_values() {
    for (const flow::Variable initial :
         std::span(statement_.operands).subspan(flow::Loop::kFirstCarriedOperand, loop_.carried)) {
      if (walk_.table_->setup().script.facts[initial].consumer == &statement_) walk_.frame_.values[initial] = nullptr;
    }
  }

  [[nodiscard]] DatumPtr row_of(const Datum& scanned) const {
    auto row = std::make_shared<Datum>(scanned.dtype, std::vector<i64>(scanned.shape.begin() + 1, scanned.shape.end()));
    row->steady.sizes = scanned.steady.sizes >> 1U;
    if (walk_.executor_ == nullptr) return row;
    const Array& array = scanned.array.value();
    const std::byte* start = static_cast<std::byte*>(array.data()) + bytes_of(row->dtype, element_count(*row) * trip_);
    row->array = Array::borrow(array.device(), start, row->dtype, row->shape);
    // With `scanned` holding it too, no update takes a row's memory, and no loop's result outlives it.
    row->memory = scanned.memory;
    return row;
  }

  /// Returns the body's results.
  std::vector<DatumPtr> run_body() {
    const std::vector<flow::Variable>& parameters = loop_.body.parameters;
    if (walk_.table_->setup().script.is_read(parameters.front())) walk_.define(parameters.front(), number(trip_));
    for (std::size_t i = 0; i < carried_.size(); ++i) walk_.define(parameters[1 + i], std::move(carried_[i]));
    for (std::size_t i = 0; i < scanned_.size(); ++i) {
      walk_.define(parameters[1 + carried_.size() + i], row_of(*scanned_[i]));
    }
    const std::size_t first_row = 1 + carried_.size();
    return walk_.run_inner(statement_, "", loop_.body, first_row, [this, first_row](std::size_t position, Datum& row) {
      if (position >= first_row) stacks_[position - first_row].place_next(row);
    });
  }

  void make_trip() {
    dtypes_.clear();
    for (const DatumPtr& datum : carried_) dtypes_.push_back(datum->items ? std::nullopt : std::optional(datum->dtype));
    std::vector<DatumPtr> results = run_body();
    try {
      for (std::size_t i = 0; i < stacks_.size(); ++i) stacks_[i].push(results[1 + carried_.size() + i]);
      for (std::size_t i = 0; i < carried_.size(); ++i) {
        carried_[i] = std::move(results[1 + i]);
        if (carried_[i]->items || carried_[i]->dtype == dtypes_[i].value_or(carried_[i]->dtype)) continue;
        fail("carried value {} enters the body as {}, and leaves it as {}", i, name_of(*dtypes_[i]),
             name_of(carried_[i]->dtype));
      }
    } catch (const Error& error) {
      fail("{}: {}", describe(statement_), error.what());
    }
    goes_on_ = walk_.read_scalar(results.front());
    never_stops_ = results.front()->numbers && results.front()->steady.numbers[0];
    last_rows_.clear();
    if (walk_.executor_ == nullptr) last_rows_.assign(results.end() - std::ssize(stacks_), results.end());
    ++trip_;
  }

  /// Returns whether the shapes after the last trip are known now.
  bool make_shape_only_trip() {
    const std::vector<DatumPtr> before = carried_;
    is_uncertain_ = is_uncertain_ || !goes_on_ || !limit_;
    make_trip();
    is_uncertain_ = is_uncertain_ || !goes_on_;
    // The first trip may take its values in another form than the others.
    if (trip_ < 2 || !(is_uncertain_ || never_stops_)) return false;
    bool has_converged = true;
    for (std::size_t i = 0; i < carried_.size(); ++i) {
      const bool is_read = walk_.table_->setup().script.is_read(statement_.results[i]);
      has_converged = has_converged && before[i]->shape == carried_[i]->shape &&
                      ((!is_read && !before[i]->items) || are_alike(before[i], carried_[i]));
    }
    if (is_uncertain_ && !(has_converged && stacks_.empty())) throw NeedsData();
    if (!has_converged) return false;
    trip_ = limit_.value_or(trip_);
    for (std::size_t i = 0; i < stacks_.size(); ++i) stacks_[i].pretend(*last_rows_[i], trip_);
    return true;
  }

  /// From a shape-only run of the body or, failing that, from what is declared.
  void find_empty_stacks() {
    Walk shape_only = walk_.fork();
    try {
      Trips trips(shape_only, statement_, loop_);
      const std::vector<DatumPtr> results = trips.run_body();
      for (std::size_t i = 0; i < stacks_.size(); ++i) stacks_[i].pretend(*results[1 + carried_.size() + i], 0);
    } catch (const Error&) {
      declare_empty_stacks();
    } catch (const NeedsData&) {
      declare_empty_stacks();
    }
  }

  void declare_empty_stacks() {
    for (std::size_t i = 0; i < stacks_.size(); ++i) {
      const std::optional<TensorInfo>& declared = loop_.rows[i];
      if (!declared) fail("{}: it makes no trip, and stacked output {} has no declared type", describe(statement_), i);
      Datum row{.dtype = declared->dtype};
      for (const Dim& dim : declared->shape.value_or(std::vector<Dim>())) row.shape.push_back(dim.size.value_or(0));
      stacks_[i].pretend(row, 0);
    }
  }

  Walk& walk_;
  const flow::Statement& statement_;
  const flow::Loop& loop_;
  std::vector<DatumPtr> carried_;
  std::vector<std::optional<DType>> dtypes_;  ///< Of those that are tensors.
  std::vector<DatumPtr> scanned_;
  std::vector<Stack> stacks_;
  i64 trip_ = 0;
  /// In a shape-only run, each is absent if it depends on data.
  std::optional<i64> limit_ = Interval{}.max;
  std::optional<i64> goes_on_ = 1;
  bool has_steady_limit_ = false;
  /// Whether the body's condition is a constant.
  bool never_stops_ = true;

  // Of a shape-only run.
  bool is_uncertain_ = false;
  std::vector<DatumPtr> last_rows_;
};

std::vector<DatumPtr> Walk::run_loop(const flow::Statement& statement, const flow::Loop& loop) {
  return Trips(*this, statement, loop).run();
}

}  // namespace fusile::sections
