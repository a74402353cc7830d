#include "backend/gpu/shortcuts.h"

#include <algorithm>
#include <cmath>

#include "nest/term_tests.h"
#include "support/dtype.h"

namespace fusile {
namespace {

/// Whether a small relative error in an operand can change the result beyond recognition.
bool amplifies(Op op) {
  switch (op) {
    case Op::Floor:
    case Op::Ceil:
    case Op::Round:
    case Op::Rem:
    case Op::Sin:
    case Op::Cos:
    case Op::Tan:
    case Op::Asin:
    case Op::Acos:
    case Op::Acosh:
    case Op::Atanh:
    case Op::Pow:
    case Op::Bitcast: return true;
    default: return false;
  }
}

/// Whether the last bit of a float operand can change the result by a whole step.
bool makes_decision(const Term& term) {
  return !is_float(term.dtype) || applies(term, Op::Floor) || applies(term, Op::Ceil) || applies(term, Op::Round);
}

class ShortcutFinder {
 public:
  explicit ShortcutFinder(const Nest& nest)
      : nest_(nest), is_exact_(nest.terms.size()), is_compared_(nest.terms.size()), uses_(nest.terms.size()) {
    for (const Store& store : nest.stores) {
      is_exact_[store.value] = true;
      ++uses_[store.value];
    }
    for (TermId id = static_cast<TermId>(nest.terms.size()) - 1; id >= 0; --id) {
      const bool is_demanding = needs_exact_operands(id);
      const bool decides = is_demanding && (is_compared_[id] || makes_decision(nest.terms[id]));
      for (const TermId operand : nest.terms[id].operands) {
        if (is_demanding) is_exact_[operand] = true;
        if (decides) is_compared_[operand] = true;
        ++uses_[operand];
      }
    }
  }

  [[nodiscard]] Shortcut shortcut_for(TermId id) const {
    const Term& term = nest_.terms[id];
    if (applies(term, Op::Bitcast) && term.dtype == DType::Float32) return from_fields(nest_.terms[term.operands[0]]);
    if (is_exact_[id] || term.kind != TermKind::Apply || term.dtype != DType::Float32) return {};
    switch (term.op) {
      case Op::Exp: return {"fast_exp({})", term.operands};
      case Op::Log: return {"fast_log({})", term.operands};
      case Op::Tanh: return {"fast_tanh({})", term.operands};
      case Op::Erf: return {"fast_erf({})", term.operands};
      case Op::Sqrt: return {"fast_sqrt({})", term.operands};
      case Op::Div: return quotient(term.operands[0], term.operands[1]);
      case Op::Add: return fused(term, "fma({}, {}, {})", "fma({}, {}, {})");
      case Op::Sub: return fused(term, "fma({}, {}, -{})", "fma(-{}, {}, {})");
      default: return {};
    }
  }

 private:
  [[nodiscard]] std::optional<double> number(TermId id) const { return number_in(nest_.terms[id]); }

  [[nodiscard]] bool needs_exact_operands(TermId id) const {
    const Term& term = nest_.terms[id];
    if (term.kind == TermKind::Contract && is_half(term.operand_dtype)) return false;
    if (applies(term, Op::Cast) && is_half(term.dtype)) return is_compared_[id];
    if (term.kind == TermKind::Apply && primitive(term.op).gives_bool) return !only_classifies(term);
    if (term.dtype != DType::Float32 || is_exact_[id]) return true;
    return term.kind == TermKind::Apply && (amplifies(term.op) || subtracts_foreign_max(term));
  }

  /// A test for NaN or infinity, as guards a softmax.
  [[nodiscard]] bool only_classifies(const Term& comparison) const {
    const auto is_infinite = [&](TermId id) { return std::isinf(number(id).value_or(0)); };
    return comparison.operands[0] == comparison.operands[1] || std::ranges::any_of(comparison.operands, is_infinite);
  }

  /// In exp(x - max), x must be exactly what the max was taken of, or the difference of two huge numbers overflows.
  /// That is certain only if it is the same term.
  [[nodiscard]] bool subtracts_foreign_max(const Term& term) const {
    if (term.op != Op::Exp || !applies(nest_.terms[term.operands[0]], Op::Sub)) return false;
    const TermId x = nest_.terms[term.operands[0]].operands[0];
    return std::ranges::none_of(nest_.terms, [&](const Term& other) {
      return other.kind == TermKind::Reduce && other.reducer == Reducer::Max && other.operands[0] == x;
    });
  }

  /// Whether the term is 1 + exp(x), so that its reciprocal cannot overflow.
  [[nodiscard]] bool is_logistic(const Term& term) const {
    return applies(term, Op::Add) && std::ranges::any_of(term.operands, [&](TermId id) { return number(id) == 1; }) &&
           std::ranges::any_of(term.operands, [&](TermId id) { return applies(nest_.terms[id], Op::Exp); });
  }

  [[nodiscard]] Shortcut quotient(TermId dividend, TermId divisor) const {
    // The mean of equal elements must be just that element: a norm magnifies what is left after subtracting it.
    if (nest_.terms[dividend].kind == TermKind::Reduce) return {};
    const Term& below = nest_.terms[divisor];
    if (const auto known = number(divisor); known && std::isnormal(1 / static_cast<float>(*known))) {
      return {"{} * (1.0f / {})", {dividend, divisor}};
    }
    // In either case the divisor is far from both ends of the range, or else the quotient is negligible.
    if (applies(below, Op::Sqrt)) return {"{} * fast_rsqrt({})", {dividend, below.operands[0]}};
    if (is_logistic(below)) return {"{} * fast_reciprocal({})", {dividend, divisor}};
    return {"fast_divide({}, {})", {dividend, divisor}};
  }

  /// How a code becomes a float. This one is exact.
  [[nodiscard]] Shortcut from_fields(const Term& bits) const {
    if (!applies(bits, Op::Or) || !applies(nest_.terms[bits.operands[0]], Op::And)) return {};
    const std::vector<TermId>& masked = nest_.terms[bits.operands[0]].operands;
    return {"fast_float_from_fields({}, {}, {})", {masked[0], masked[1], bits.operands[1]}};
  }

  /// A product that has other users stays rounded, so that they all see one value.
  [[nodiscard]] Shortcut fused(const Term& sum, std::string_view product_first, std::string_view product_last) const {
    for (const int side : {0, 1}) {
      const Term& product = nest_.terms[sum.operands[side]];
      if (!applies(product, Op::Mul) || uses_[sum.operands[side]] > 1) continue;
      return {side == 0 ? product_first : product_last,
              {product.operands[0], product.operands[1], sum.operands[1 - side]}};
    }
    return {};
  }

  const Nest& nest_;
  /// Whether some user needs the term to float32's own accuracy.
  std::vector<bool> is_exact_;
  /// Whether it leads to a decision, for which even its rounding to 16 bits must be the right one.
  std::vector<bool> is_compared_;
  std::vector<int> uses_;
};

}  // namespace

std::vector<Shortcut> find_shortcuts(const Nest& nest) {
  const ShortcutFinder finder(nest);
  std::vector<Shortcut> shortcuts(nest.terms.size());
  for (TermId id = 0; id < std::ssize(shortcuts); ++id) shortcuts[id] = finder.shortcut_for(id);
  return shortcuts;
}

}  // namespace fusile
