#include "nest/key_masks.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <set>

#include "nest/axis_roles.h"
#include "nest/term_tests.h"

namespace fusile {
namespace {

using Matters = Mask::Matters;

class AlongKeys {
 protected:
  AlongKeys(const Nest& nest, IndexSet keys) : nest_(nest), keys_(keys) {}

  [[nodiscard]] bool varies(TermId id) const { return (nest_.terms[id].free & keys_) != 0; }
  [[nodiscard]] bool can_mask(TermId id) const { return varies(id) && !holds_loop(nest_, id); }

  [[nodiscard]] bool is_affine(TermId id) const {
    const Term& term = nest_.terms[id];
    if (!varies(id)) return true;
    if (term.kind == TermKind::Index || term.kind == TermKind::Condition) {
      return std::has_single_bit(keys_) && nest_.stride(term.index, innermost(keys_));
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

  const Nest& nest_;
  IndexSet keys_;
};

/// Tries each condition that a selection has.
class VanishingFinder : AlongKeys {
 public:
  VanishingFinder(const Nest& nest, const StreamedChain& chain) : AlongKeys(nest, chain.keys), chain_(chain) {}

  [[nodiscard]] std::vector<KeyMask> find() const {
    std::set<TermId> conditions;
    for (const Term& term : nest_.terms) {
      if (applies(term, Op::Select) && can_mask(term.operands[0])) conditions.insert(term.operands[0]);
    }
    std::vector<KeyMask> masks;
    for (const TermId condition : conditions) {
      for (const bool truth : {false, true}) {
        if (!weights_vanish(condition, truth)) continue;
        masks.push_back({.mask = {condition, truth ? Matters::WhereFalse : Matters::WhereTrue},
                         .is_monotonic = is_monotonic(condition)});
      }
    }
    return masks;
  }

 private:
  /// As for any key that is left out, a NaN or an infinity in a factor of zero is lost.
  [[nodiscard]] bool weights_vanish(TermId condition, bool truth) const {
    constexpr double kHidden = -std::numeric_limits<double>::infinity();
    std::vector<std::optional<double>> known;
    for (const Term& term : nest_.terms) {
      const auto operand = [&](int position) { return known[term.operands[position]]; };
      std::optional<double> value = number_in(term);
      if (applies(term, Op::Select) && term.operands[0] == condition) value = operand(truth ? 1 : 2);
      if (applies(term, Op::Select) && operand(1) == 0 && operand(2) == 0) value = 0;
      if (applies(term, Op::Cast) && is_float(term.dtype)) value = operand(0);
      if (applies(term, Op::Mul) && (operand(0) == 0 || operand(1) == 0)) value = 0;
      if ((applies(term, Op::Add) || applies(term, Op::Sub)) && operand(0) == kHidden) value = kHidden;
      if (applies(term, Op::Exp) && operand(0) == kHidden) value = 0;
      known.push_back(value);
    }
    return std::ranges::all_of(chain_.pv_products, [&](TermId id) { return known[nest_.terms[id].operands[0]] == 0; });
  }

  const StreamedChain& chain_;
};

class KeyMaskFinder : AlongKeys {
 public:
  KeyMaskFinder(const Nest& nest, const SoftmaxChain& chain)
      : AlongKeys(nest, nest.terms[chain.pv].bound), chain_(chain) {}

  /// Walks from the logits towards the scores, through the steps that leave -inf as it is.
  std::vector<KeyMask> find() {
    for (TermId id = chain_.logits; nest_.terms[id].kind == TermKind::Apply;) {
      const Term& step = nest_.terms[id];
      const auto inner = std::ranges::find_if(step.operands, [&](TermId operand) { return is_of_scores(operand); });
      if (inner == step.operands.end()) break;
      const TermId other = inner + 1 == step.operands.end() ? step.operands[step.op == Op::Select ? 1 : 0] : inner[1];
      const std::optional<double> number = number_in(nest_.terms[other]);
      if (step.op == Op::Select) {
        if (!can_mask(step.operands[0]) || number.value_or(0) > kAbsorbingAddend) break;
        const Mask mask{step.operands[0], *inner == step.operands[1] ? Matters::WhereTrue : Matters::WhereFalse};
        if (std::isfinite(*number)) return with_finite(mask, id, *inner);
        add_each_condition(mask);
      } else if (step.op == Op::Add && can_mask(other)) {
        if (id == chain_.logits && is_moderate(*inner)) {
          return with_finite({other, Matters::WhereAboveAbsorbing}, id, *inner);
        }
      } else if (step.op != Op::Mul || !(number > 0)) {
        break;
      }
      id = *inner;
    }
    return masks_;
  }

 private:
  [[nodiscard]] bool is_of_scores(TermId id) const { return needed_terms(nest_, std::span(&id, 1))[chain_.scores]; }

  /// Whether the term is the scores, after nothing but a scale or a cap.
  [[nodiscard]] bool is_moderate(TermId id) const {
    const Term& term = nest_.terms[id];
    if (id == chain_.scores || applies(term, Op::Tanh)) return true;
    if (!applies(term, Op::Mul) && !applies(term, Op::Div) && !applies(term, Op::Cast)) return false;
    return std::ranges::all_of(term.operands, [&](TermId operand) { return !varies(operand) || is_moderate(operand); });
  }

  /// A finite mask hides a key only beside one with a moderate logit. No other step may then hide that one.
  std::vector<KeyMask> with_finite(Mask mask, TermId masked, TermId unmasked) {
    if (masked == chain_.logits && is_moderate(unmasked)) {
      masks_.push_back({.mask = mask, .is_finite = true, .is_monotonic = is_monotonic(mask.term)});
    }
    return masks_;
  }

  void add_each_condition(Mask mask) {
    const Term& term = nest_.terms[mask.term];
    const bool where_true = mask.matters == Matters::WhereTrue;
    if (applies(term, Op::Not)) {
      add_each_condition({term.operands[0], where_true ? Matters::WhereFalse : Matters::WhereTrue});
    } else if (applies(term, where_true ? Op::And : Op::Or)) {
      for (const TermId operand : term.operands) add_each_condition({operand, mask.matters});
    } else if (varies(mask.term)) {
      masks_.push_back({.mask = mask, .is_monotonic = is_monotonic(mask.term)});
    }
  }

  const SoftmaxChain& chain_;
  std::vector<KeyMask> masks_;
};

}  // namespace

std::vector<KeyMask> find_key_masks(const Nest& nest, const SoftmaxChain& chain) {
  return KeyMaskFinder(nest, chain).find();
}

std::vector<KeyMask> find_key_masks(const Nest& nest, const StreamedChain& chain) {
  return VanishingFinder(nest, chain).find();
}

}  // namespace fusile
