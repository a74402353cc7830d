#include "nest/key_masks.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <limits>
#include <set>

#include "nest/axis_roles.h"
#include "nest/term_tests.h"

namespace fusile {
namespace {

using Matters = Mask::Matters;
using KnownNumber = std::optional<double>;

constexpr double kMinusInfinity = -std::numeric_limits<double>::infinity();

/// The value of an elementwise term, if those of its operands that are known decide it.
KnownNumber decided(Op op, KnownNumber a, KnownNumber b) {
  switch (op) {
    case Op::Neg: return a ? KnownNumber(-*a) : a;
    case Op::Exp: return a && std::isinf(*a) ? KnownNumber(std::exp(*a)) : std::nullopt;
    case Op::Add:
      if (a && b) return *a + *b;
      return a == kMinusInfinity || b == kMinusInfinity ? KnownNumber(kMinusInfinity) : std::nullopt;
    case Op::Sub: return decided(Op::Add, a, decided(Op::Neg, b, std::nullopt));
    case Op::Mul:
      if (a && b) return *a * *b;
      return a == 0 || b == 0 ? KnownNumber(0) : std::nullopt;
    case Op::Div:
      if (a && b) return *a / *b;
      return a == 0 ? a : std::nullopt;
    case Op::Max: return a && b ? KnownNumber(std::max(*a, *b)) : std::nullopt;
    default: return std::nullopt;
  }
}

class KeyMaskFinder {
 public:
  KeyMaskFinder(const Nest& nest, const Fold& fold) : nest_(nest), fold_(fold) {}

  std::vector<KeyMask> find() && {
    std::set<TermId> conditions;
    for (const Term& term : nest_.terms) {
      if (applies(term, Op::Select) && can_mask(term.operands[0])) conditions.insert(term.operands[0]);
    }
    for (const TermId condition : conditions) {
      if (adds_nothing(condition, false)) add_each_condition({condition, Matters::WhereTrue});
      if (adds_nothing(condition, true)) add_each_condition({condition, Matters::WhereFalse});
    }
    if (fold_.running.size() == 1 && fold_.running.front().sums.size() + 1 == fold_.results.size()) {
      add_finite_mask(nest_.terms[fold_.running.front().max].operands[0]);
    }
    return std::move(masks_);
  }

  std::vector<KeyMask> conditions_of(const Mask& mask) && {
    add_each_condition(mask);
    return std::move(masks_);
  }

 private:
  [[nodiscard]] bool varies(TermId id) const { return (nest_.terms[id].free & fold_.axes) != 0; }

  [[nodiscard]] bool can_mask(TermId id) const {
    return varies(id) && contains(nest_.outer() | fold_.axes, nest_.terms[id].free) && !holds_loop(nest_, id);
  }

  [[nodiscard]] bool is_affine(TermId id) const {
    const Term& term = nest_.terms[id];
    if (!varies(id)) return true;
    if (term.kind == TermKind::Index || term.kind == TermKind::Condition) {
      return std::has_single_bit(fold_.axes) && nest_.stride(term.index, innermost(fold_.axes));
    }
    return term.dtype == DType::Int64 && (applies(term, Op::Add) || applies(term, Op::Sub)) &&
           std::ranges::all_of(term.operands, [&](TermId operand) { return is_affine(operand); });
  }

  [[nodiscard]] bool is_monotonic(TermId id) const {
    const Term& term = nest_.terms[id];
    if (applies(term, Op::Not)) return is_monotonic(term.operands[0]);
    if (term.kind == TermKind::Condition) return is_affine(id);
    return (applies(term, Op::Less) || applies(term, Op::LessEqual)) &&
           nest_.terms[term.operands[0]].dtype == DType::Int64 &&
           std::ranges::all_of(term.operands, [&](TermId operand) { return is_affine(operand); });
  }

  /// Whether each result gets its identity from a key at which the condition has this truth.
  [[nodiscard]] bool adds_nothing(TermId condition, bool truth) const {
    std::vector<KnownNumber> known;
    for (const Term& term : nest_.terms) {
      const auto operand = [&](std::size_t n) {
        return n < term.operands.size() ? known[term.operands[n]] : std::nullopt;
      };
      KnownNumber value = number_in(term);
      if (applies(term, Op::Select)) {
        value = term.operands[0] == condition ? operand(truth ? 1 : 2) : operand(1) == operand(2) ? operand(1) : value;
      } else if (applies(term, Op::Cast) && is_float(term.dtype)) {
        // Rounding changes any other number.
        if (operand(0) == 0 || operand(0) == kMinusInfinity) value = operand(0);
      } else if (term.kind == TermKind::Apply && is_float(term.dtype)) {
        value = decided(term.op, operand(0), operand(1));
      }
      known.push_back(value);
    }
    return std::ranges::all_of(fold_.results, [&](TermId id) {
      const Term& result = nest_.terms[id];
      const bool is_sum = result.kind == TermKind::Contract || result.reducer == Reducer::Sum;
      return (is_sum || result.reducer == Reducer::Max) && known[result.operands[0]] == (is_sum ? 0 : kMinusInfinity);
    });
  }

  void add_each_condition(Mask mask) {
    const Term& term = nest_.terms[mask.term];
    const bool where_true = mask.matters == Matters::WhereTrue;
    if (applies(term, Op::Not)) {
      add_each_condition({term.operands[0], where_true ? Matters::WhereFalse : Matters::WhereTrue});
    } else if (applies(term, where_true ? Op::And : Op::Or)) {
      for (const TermId operand : term.operands) add_each_condition({operand, mask.matters});
    } else if (varies(mask.term) &&
               std::ranges::none_of(masks_, [&](auto& old) { return old.mask.term == mask.term; })) {
      masks_.push_back({.mask = mask, .is_monotonic = is_monotonic(mask.term)});
    }
  }

  /// Whether the term is a product, after nothing but a scale or a cap.
  [[nodiscard]] bool is_moderate(TermId id) const {
    const Term& term = nest_.terms[id];
    if (term.kind == TermKind::Contract || applies(term, Op::Tanh)) return true;
    if (!applies(term, Op::Mul) && !applies(term, Op::Div) && !applies(term, Op::Cast)) return false;
    return std::ranges::all_of(term.operands, [&](TermId operand) { return !varies(operand) || is_moderate(operand); });
  }

  /// A finite mask hides a key only beside one with a moderate logit, so it must be the last step to the logits.
  void add_finite_mask(TermId logits) {
    const Term& step = nest_.terms[logits];
    if (!applies(step, Op::Select) && !applies(step, Op::Add)) return;
    const std::span<const TermId> values = std::span(step.operands).last(2);
    const int kept = holds_loop(nest_, values[0]) ? 0 : 1;
    const TermId other = values[1 - kept];
    if (!is_moderate(values[kept])) return;
    Mask mask{other, Matters::WhereAboveAbsorbing};
    if (step.op == Op::Select) {
      const double hidden = number_in(nest_.terms[other]).value_or(0);
      if (hidden > kAbsorbingAddend || std::isinf(hidden)) return;
      mask = {step.operands[0], kept == 0 ? Matters::WhereTrue : Matters::WhereFalse};
    } else if (applies(nest_.terms[other], Op::Select) && !masks_.empty()) {
      return;  // Its condition is among those already.
    }
    if (can_mask(mask.term)) masks_.push_back({mask, true, is_monotonic(mask.term)});
  }

  const Nest& nest_;
  const Fold& fold_;
  std::vector<KeyMask> masks_;
};

}  // namespace

std::vector<KeyMask> find_key_masks(const Nest& nest, const Fold& fold) { return KeyMaskFinder(nest, fold).find(); }

std::vector<Mask> monotonic_conditions(const Nest& nest, IndexSet keys, const Mask& mask) {
  const Fold fold{.axes = keys};
  std::vector<Mask> conditions;
  for (const KeyMask& condition : KeyMaskFinder(nest, fold).conditions_of(mask)) {
    if (condition.is_monotonic) conditions.push_back(condition.mask);
  }
  return conditions;
}

}  // namespace fusile
