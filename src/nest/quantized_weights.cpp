#include "nest/quantized_weights.h"

#include <algorithm>
#include <cmath>
#include <set>

#include "support/dtype.h"

namespace fusile {
namespace {

using Range = std::optional<Interval>;

constexpr int kMostQuantizedBits = 8;
// Every float type holds the whole numbers up to this.
constexpr i64 kLargestExactFloat = 256;

Range range_of_type(DType dtype) {
  if (is_float(dtype) || kind_of(dtype) == NumberKind::Complex || bits_of(dtype) > 32) return std::nullopt;
  if (dtype == DType::Bool) return Interval{0, 1};
  return Interval{std::get<i64>(lowest_of(dtype)), std::get<i64>(highest_of(dtype))};
}

/// Within it, arithmetic in the type is exact.
Interval exact_range(DType dtype) {
  if (is_float(dtype)) return {-kLargestExactFloat, kLargestExactFloat};
  return range_of_type(dtype).value_or(Interval{is_signed(dtype) ? INT32_MIN : 0, INT32_MAX});
}

Range range_of_literal(const Term& term) {
  if (const auto* whole = std::get_if<i64>(&term.literal)) return Interval{*whole, *whole};
  const double real = std::get<double>(term.literal);
  if (real != std::floor(real) || std::abs(real) > kLargestExactFloat) return std::nullopt;
  return Interval{static_cast<i64>(real), static_cast<i64>(real)};
}

Range range_of_integer_operation(Op op, Interval a, Interval b) {
  const bool is_by_constant = b.min == b.max && b.min > 0;
  const bool are_natural = a.min >= 0 && b.min >= 0;
  switch (op) {
    case Op::Or:
    case Op::Xor:
      if (!are_natural) return std::nullopt;
      return Interval{0, static_cast<i64>(std::bit_ceil(static_cast<std::uint64_t>(std::max(a.max, b.max)) + 1)) - 1};
    case Op::ShiftRight:
      if (is_by_constant && b.min < 32) return Interval{a.min >> b.min, a.max >> b.min};
      return Interval{std::min<i64>(a.min, 0), std::max<i64>(a.max, 0)};
    case Op::ShiftLeft:
      return is_by_constant && b.min < 16 ? Range({a.min * (1 << b.min), a.max * (1 << b.min)}) : std::nullopt;
    case Op::Div: return is_by_constant ? Range({a.min / b.min, a.max / b.min}) : std::nullopt;
    case Op::Rem: return is_by_constant ? Range({a.min < 0 ? 1 - b.min : 0, b.min - 1}) : std::nullopt;
    default: return std::nullopt;
  }
}

Range range_of_operation(const Term& term, std::span<const Range> ranges) {
  const Range& a = ranges[term.operands[term.op == Op::Select ? 1 : 0]];
  const Range& b = ranges[term.operands.back()];
  if (const Range& condition = ranges[term.operands[0]];
      term.op == Op::Select && condition && condition->min == condition->max) {
    return condition->min != 0 ? a : b;
  }
  if (term.op == Op::And) {
    const auto mask = [](const Range& range) { return range && range->min >= 0 ? range->max : INT64_MAX; };
    return Interval{0, std::min(mask(a), mask(b))};
  }
  if (!a || !b) return std::nullopt;
  switch (term.op) {
    case Op::Cast: return a;
    case Op::Bitcast: return is_integer(term.dtype) ? a : std::nullopt;
    case Op::Select: return Interval{std::min(a->min, b->min), std::max(a->max, b->max)};
    case Op::Add: return Interval{a->min + b->min, a->max + b->max};
    case Op::Sub: return Interval{a->min - b->max, a->max - b->min};
    case Op::Less: return Interval{a->max < b->min ? 1 : 0, a->min < b->max ? 1 : 0};
    case Op::Min: return Interval{std::min(a->min, b->min), std::min(a->max, b->max)};
    case Op::Max: return Interval{std::max(a->min, b->min), std::max(a->max, b->max)};
    default: return is_float(term.dtype) ? std::nullopt : range_of_integer_operation(term.op, *a, *b);
  }
}

class QuantizedFinder {
 public:
  QuantizedFinder(const Nest& nest, const Term& product)
      : nest_(nest), product_(product), right_(product.operands[1]) {}

  /// Of the terms that stand between the operand and its largest tensor, the last of those with the fewest bits.
  [[nodiscard]] std::optional<QuantizedWeights> run() const {
    const std::vector<bool> needed = needed_terms(nest_, std::span(&right_, 1));
    std::vector<i64> reach(right_ + 1);  // Of the load behind a term that spans the most elements.
    bool reads_integers = false;
    for (TermId id = 0; id <= right_; ++id) {
      if (!needed[id]) continue;
      const Term& term = nest_.terms[id];
      reads_integers = reads_integers || (term.kind == TermKind::Load && is_integer(term.dtype));
      if (term.kind == TermKind::Load) reach[id] = term.index.bounds().max;
      for (const TermId operand : nest_.dependencies(term)) reach[id] = std::max(reach[id], reach[operand]);
    }
    if (!reads_integers) return std::nullopt;

    const std::vector<Range> ranges = whole_number_ranges(nest_);
    std::optional<QuantizedWeights> best;
    for (TermId id = right_; id >= 0; --id) {
      const Term& term = nest_.terms[id];
      if (!needed[id] || !ranges[id] || reach[id] != reach[right_] || is_half(term.dtype) ||
          term.kind == TermKind::Position || !contains(term.free, nest_.terms[right_].free | product_.bound)) {
        continue;
      }
      const auto width = std::bit_width(static_cast<std::uint64_t>(ranges[id]->max - ranges[id]->min));
      const auto bits = static_cast<int>(std::bit_ceil(static_cast<unsigned>(width)));
      if (bits > kMostQuantizedBits || (best && bits >= best->bits) || !is_only_reader(id, reach[id])) continue;
      best = QuantizedWeights{.term = id, .least = ranges[id]->min, .bits = bits};
    }
    if (best) best->parameters = parameters_beside(best->term);
    return best;
  }

 private:
  [[nodiscard]] std::vector<bool> terms_after(TermId integer) const {
    std::vector<bool> given(nest_.terms.size());
    given[integer] = true;
    return needed_terms(nest_, std::span(&right_, 1), given);
  }

  /// Not so for the sign or the exponent of an 8-bit float: the other part reads the same bytes.
  [[nodiscard]] bool is_only_reader(TermId integer, i64 reach) const {
    const std::vector<bool> others = terms_after(integer);
    for (TermId id = 0; id <= right_; ++id) {
      const Term& term = nest_.terms[id];
      if (others[id] && term.kind == TermKind::Load && term.index.bounds().max >= reach) return false;
    }
    return true;
  }

  [[nodiscard]] std::vector<TermId> parameters_beside(TermId integer) const {
    const std::vector<bool> needed = terms_after(integer);
    std::vector<bool> follows(nest_.terms.size());
    follows[integer] = true;
    std::set<TermId> parameters;
    for (TermId id = integer + 1; id <= right_; ++id) {
      const Term& term = nest_.terms[id];
      if (!needed[id]) continue;
      follows[id] = std::ranges::any_of(nest_.dependencies(term), [&](TermId other) { return follows[other]; });
      for (const TermId operand : term.operands) {
        const IndexSet axes = nest_.terms[operand].free;
        const bool has_columns = (axes & ~(product_.bound | nest_.batch)) != 0;
        if (follows[id] && !follows[operand] && has_columns && !contains(axes, product_.bound)) {
          parameters.insert(unwidened(operand));
        }
      }
    }
    return {parameters.begin(), parameters.end()};
  }

  [[nodiscard]] TermId unwidened(TermId id) const {
    const Term& term = nest_.terms[id];
    const bool widens = term.kind == TermKind::Apply && term.op == Op::Cast &&
                        bits_of(nest_.terms[term.operands[0]].dtype) < bits_of(term.dtype);
    return widens ? unwidened(term.operands[0]) : id;
  }

  const Nest& nest_;
  const Term& product_;
  TermId right_;
};

}  // namespace

std::vector<std::optional<Interval>> whole_number_ranges(const Nest& nest) {
  std::vector<Range> ranges;
  ranges.reserve(nest.terms.size());
  for (const Term& term : nest.terms) {
    const bool reinterprets_float =
        term.kind == TermKind::Apply && term.op == Op::Bitcast && is_float(nest.terms[term.operands[0]].dtype);
    Range range;
    if (term.kind == TermKind::Literal && kind_of(term.dtype) != NumberKind::Complex) range = range_of_literal(term);
    if (term.kind == TermKind::Apply && !reinterprets_float) range = range_of_operation(term, ranges);
    const Interval exact = exact_range(term.dtype);
    ranges.push_back(range && range->min >= exact.min && range->max <= exact.max ? range : range_of_type(term.dtype));
  }
  return ranges;
}

std::optional<QuantizedWeights> find_quantized_weights(const Nest& nest, const Term& product) {
  return product.dtype == DType::Float32 ? QuantizedFinder(nest, product).run() : std::nullopt;
}

Factors factors_of(const Nest& nest, const Term& product) {
  const Term& right = nest.terms[product.operands[1]];
  if (product.quantized && right.kind == TermKind::Apply && right.op == Op::Mul) {
    for (const int side : {1, 0}) {
      if (!contains(nest.terms[right.operands[side]].free, index_bit(innermost(product.bound)))) {
        return {.unscaled = right.operands[1 - side], .scale = right.operands[side]};
      }
    }
  }
  return {.unscaled = product.operands[1]};
}

}  // namespace fusile
