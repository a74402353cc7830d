#include "autodiff/stable_forms.h"

#include <limits>

#include "ops/activations.h"
#include "ops/reductions.h"

namespace fusile::autodiff {
namespace {

using Maybe = std::optional<Value>;

class Matcher {
 public:
  explicit Matcher(const Activity& activity) : activity_(activity) {}

  [[nodiscard]] std::optional<Softmax> softmax(Value y) const {
    const Maybe weights = operand(y, Op::Div, 0);
    const Maybe row_sum = unbroadcast(operand(y, Op::Div, 1));
    return same(weights, reduced(row_sum, Reducer::Sum)) ? normalized_by(*row_sum) : std::nullopt;
  }

  [[nodiscard]] std::optional<Linearization> log_softmax(Value y) const {
    const Maybe row_sum = operand(unbroadcast(operand(y, Op::Sub, 1)), Op::Log, 0);
    if (!same(operand(y, Op::Sub, 0), operand(reduced(row_sum, Reducer::Sum), Op::Exp, 0))) return std::nullopt;
    const std::optional<Softmax> found = normalized_by(*row_sum);
    if (!found) return std::nullopt;
    return of_one(found->logits, [y, axes = found->axes](Value t) { return t - sum(exp(y) * t, axes); });
  }

  /// `log(sum(exp(x - shift))) + shift`, for any shift.
  [[nodiscard]] std::optional<Linearization> log_sum_exp(Value y) const {
    const Maybe row_sum = operand(operand(y, Op::Add, 0), Op::Log, 0);
    const Maybe weights = reduced(row_sum, Reducer::Sum);
    const Maybe shifted = operand(weights, Op::Exp, 0);
    if (!same(operand(y, Op::Add, 1), unbroadcast(operand(shifted, Op::Sub, 1)))) return std::nullopt;
    return of_one(*operand(shifted, Op::Sub, 0),
                  [weights, row_sum](Value t) { return sum(*weights * t, axes_of(*row_sum)) / *row_sum; });
  }

  /// `sum(exp(x - max(x)))`, which a backward pass reads, and so a second derivative meets.
  [[nodiscard]] std::optional<Linearization> softmax_row_sum(Value y) const {
    const std::optional<Softmax> found = normalized_by(y);
    if (!found) return std::nullopt;
    const Value weights = *reduced(y, Reducer::Sum);
    return of_one(*operand(weights, Op::Exp, 0), [weights, softmax = *found](Value t) {
      return sum(where(softmax.is_fully_masked(), 0, weights) * t, softmax.axes);
    });
  }

  /// `max(x, 0) + log1p(exp(-|x|))`, whose two kinks cancel.
  [[nodiscard]] std::optional<Linearization> softplus(Value y) const {
    const Maybe ramp = operand(y, Op::Add, 0);
    Maybe x = operand(y, Op::Add, 1);
    for (const Op op : {Op::Log1p, Op::Exp, Op::Neg, Op::Abs}) x = operand(x, op, 0);
    if (!same(x, operand(ramp, Op::Max, 0)) || !is_number(operand(ramp, Op::Max, 1), 0)) return std::nullopt;
    return of_one(*x, [x](Value t) { return t * sigmoid(*x); });
  }

  /// `a / (1 + exp(u))`. Where the exponential overflows, the chain rule would divide infinities.
  [[nodiscard]] std::optional<Linearization> logistic(Value y) const {
    const Maybe divisor = operand(y, Op::Div, 1);
    const int one = is_number(operand(divisor, Op::Add, 0), 1) ? 0 : 1;
    const Maybe u = operand(operand(divisor, Op::Add, 1 - one), Op::Exp, 0);
    if (!u || !is_number(operand(divisor, Op::Add, one), 1)) return std::nullopt;
    const auto term = [y, divisor](std::size_t position, Value t) {
      const Value gate = 1 / *divisor;
      return position == 0 ? t * gate : t * (y * (gate - 1));
    };
    return Linearization{{*operand(y, Op::Div, 0), *u}, [term](const Tangents& in) { return sum_of_terms(in, term); }};
  }

 private:
  static bool same(Maybe a, Maybe b) { return a && b && a->id == b->id; }
  static const Node& node_of(Value x) { return (*x.graph)[x.id]; }
  static ops::Axes axes_of(Value reduction) {
    const std::vector<int>& axes = node_of(reduction).get<Reduction>().axes;
    return {axes.begin(), axes.end()};
  }
  static Linearization of_one(Value source, const std::function<Value(Value)>& tangent) {
    return {{source}, [tangent](const Tangents& in) { return tangent(in.front().value()); }};
  }

  [[nodiscard]] bool is_number(Maybe x, double number) const {
    return x && !activity_.is_active(x->id) && ops::uniform_number(*x) == number;
  }

  [[nodiscard]] Maybe operand(Maybe x, Op op, int position) const {
    if (!x || node_of(*x).op != op || activity_.is_input(x->id)) return std::nullopt;
    return Value{x->graph, node_of(*x).operands[position]};
  }

  [[nodiscard]] Maybe unbroadcast(Maybe x) const {
    // A row of one element needs none.
    const Maybe source = operand(x, Op::Broadcast, 0);
    return source ? source : x;
  }

  [[nodiscard]] Maybe reduced(Maybe x, Reducer reducer) const {
    return x && reducer_of(node_of(*x)) == reducer ? operand(x, Op::Reduce, 0) : std::nullopt;
  }

  /// Given the sum of the exponentials.
  [[nodiscard]] std::optional<Softmax> normalized_by(Value row_sum) const {
    const Maybe shifted = operand(reduced(row_sum, Reducer::Sum), Op::Exp, 0);
    const Maybe logits = operand(shifted, Op::Sub, 0);
    const Maybe row_max = unbroadcast(operand(shifted, Op::Sub, 1));
    const Maybe before_stop = operand(row_max, Op::Copy, 0);
    const Maybe largest = before_stop ? before_stop : row_max;
    if (!same(logits, reduced(largest, Reducer::Max)) || axes_of(*largest) != axes_of(row_sum)) return std::nullopt;
    return Softmax{*logits, *row_max, row_sum, axes_of(row_sum)};
  }

  const Activity& activity_;
};

}  // namespace

Value Softmax::is_fully_masked() const { return equal(row_max, -std::numeric_limits<double>::infinity()); }

std::optional<Softmax> find_softmax(Value y, const Activity& activity) { return Matcher(activity).softmax(y); }

std::optional<Linearization> find_stable_form(Value y, const Activity& activity) {
  const Matcher matcher(activity);
  if (const std::optional<Softmax> found = matcher.softmax(y)) {
    const auto tangent = [y, softmax = *found](const Tangents& in) {
      const Value t = in.front().value();
      const Value weights = where(softmax.is_fully_masked(), 0, y);
      return weights * (t - sum(weights * t, softmax.axes));
    };
    return Linearization{{found->logits}, tangent};
  }
  for (const auto find : {&Matcher::log_softmax, &Matcher::log_sum_exp, &Matcher::softmax_row_sum, &Matcher::softplus,
                          &Matcher::logistic}) {
    if (auto found = (matcher.*find)(y)) return found;
  }
  return std::nullopt;
}

}  // namespace fusile::autodiff
