#include "nest/rewrites/streamed_sums.h"

#include <algorithm>
#include <limits>

#include "nest/factors.h"
#include "nest/folds.h"
#include "nest/nest_builder.h"
#include "nest/term_tests.h"

namespace fusile {
namespace {

/// Rebuilds a nest, and lets `replace(old term, new term)` give another value for any of its loop terms.
class SumRewriter {
 public:
  explicit SumRewriter(const Nest& nest) : nest_(nest), factoring_(nest), images_(nest.terms.size(), kNoTerm) {}

  Nest stream() {
    return rebuild([&](const Term& old, const Term& loop) {
      const std::optional<Addend> addend = factoring_.addend_of(old);
      if (!addend) return any_visible(old);
      if (may_overflow(old, *addend)) return kNoTerm;
      if (!factoring_.waits(addend->weights, old.bound)) return sum_of(loop, images_[addend->weights], *addend);
      return can_follow_max(*addend) ? relative_to_max(loop, *addend) : kNoTerm;
    });
  }

  Nest defer() {
    return rebuild([&](const Term& old, const Term& loop) {
      const std::optional<Addend> addend = factoring_.addend_of(old);
      const bool gains = old.kind == TermKind::Contract && addend && addend->exponentials && !addend->of_row.empty() &&
                         addend->of_element.empty();
      return gains ? sum_of(loop, images_[addend->weights], *addend) : kNoTerm;
    });
  }

 private:
  template <typename Replace>
  Nest rebuild(const Replace& replace) {
    const VariableMap same = VariableMap::identity(nest_);
    const Nest rewired = remap(nest_, same, [&](TermId id, Term& term, NestBuilder& builder) {
      terms_ = &builder;
      const TermId replaced = term.is_loop() ? replace(nest_.terms[id], term) : kNoTerm;
      images_[id] = replaced != kNoTerm ? replaced : builder.add(term);
      term = {.kind = TermKind::Apply, .dtype = term.dtype, .operands = {images_[id]}, .op = Op::Copy};
    });
    return remap(rewired, same);  // Drops what only the old loops needed.
  }

  /// A product rounds its weights to float16 before they are normalised, so they must be known to be small.
  [[nodiscard]] bool may_overflow(const Term& loop, const Addend& addend) const {
    if (loop.operand_dtype != DType::Float16) return false;
    return !addend.exponentials || std::ranges::any_of(addend.of_element, [&](const LinearStep& scaling) {
      const Term& factor = nest_.terms[factor_of(nest_, scaling)];
      const DType source = applies(factor, Op::Cast) ? nest_.terms[factor.operands[0]].dtype : factor.dtype;
      return nest_.terms[scaling.term].op == Op::Div || (source != DType::Bool && source != DType::Float16);
    });
  }

  [[nodiscard]] bool is_at_least(TermId id, TermId least) const {
    const Term& term = nest_.terms[id];
    const auto holds = [&](TermId operand) { return is_at_least(operand, least); };
    return id == least || (id > least && applies(term, Op::Max) && std::ranges::any_of(term.operands, holds));
  }

  /// If a scaling removes the largest element, the others must not have been lost beside it.
  [[nodiscard]] bool can_follow_max(const Addend& addend) const {
    if (!addend.exponentials) return false;
    return addend.of_element.empty() || is_at_least(addend.exponentials->shift, addend.exponentials->max);
  }

  TermId scaled(TermId value, const LinearStep& scaling) {
    Term step = nest_.terms[scaling.term];
    for (TermId& operand : step.operands) operand = images_[operand];
    step.operands[scaling.side] = value;
    if (scaling.tested_sum != kNoTerm) {
      const TermId sum = images_[scaling.tested_sum];
      step.operands[0] = terms_->apply(Op::NotEqual, DType::Bool, {sum, sum});
    }
    return terms_->add(std::move(step));
  }

  TermId scaled(TermId value, std::span<const LinearStep> scalings) {
    for (const LinearStep& scaling : scalings) value = scaled(value, scaling);
    return value;
  }

  TermId loop_over(Term loop, TermId weights, const Addend& addend) {
    loop.operands.front() = scaled(weights, addend.of_element);
    return terms_->add(std::move(loop));
  }

  TermId sum_of(const Term& loop, TermId weights, const Addend& addend) {
    return scaled(loop_over(loop, weights, addend), addend.of_row);
  }

  TermId relative_to_max(const Term& loop, const Addend& addend) {
    const auto [x, shift, max] = addend.exponentials.value();
    const auto apply = [&](Op op, std::vector<TermId> in) { return terms_->apply(op, loop.dtype, std::move(in)); };
    const auto bound = [&](double sign) { return terms_->literal(loop.dtype, sign * largest_shift(loop.dtype)); };
    const TermId own_shift = apply(Op::Min, {apply(Op::Max, {images_[max], bound(-1)}), bound(1)});
    const TermId sum = loop_over(loop, apply(Op::Exp, {apply(Op::Sub, {images_[x], own_shift})}), addend);
    // Without a finite max, the graph has a NaN in each weight.
    const TermId gap = apply(Op::Sub, {images_[max], images_[shift]});
    return scaled(shift == max ? apply(Op::Add, {sum, gap}) : apply(Op::Mul, {sum, apply(Op::Exp, {gap})}),
                  addend.of_row);
  }

  /// Whether any x is not -inf shows in the max of x.
  TermId any_visible(const Term& loop) {
    if (!reduces(loop, Reducer::Max)) return kNoTerm;
    const Term& test = nest_.terms[loop.operands[0]];
    if (!applies(test, Op::NotEqual) ||
        number_in(nest_.terms[test.operands[1]]) != -std::numeric_limits<double>::infinity()) {
      return kNoTerm;
    }
    const TermId max = factoring_.max_of(test.operands[0], loop.bound);
    if (max == kNoTerm) return kNoTerm;
    Term own = nest_.terms[max];
    own.operands = {images_[test.operands[0]]};
    return terms_->apply(Op::NotEqual, DType::Bool, {terms_->add(std::move(own)), images_[test.operands[1]]});
  }

  const Nest& nest_;
  Factoring factoring_;
  std::vector<TermId> images_;
  NestBuilder* terms_ = nullptr;
};

}  // namespace

Nest stream_sums(const Nest& nest) { return SumRewriter(nest).stream(); }

Nest defer_row_scalings(const Nest& nest) {
  return nest.count(TermKind::Contract) > 0 && nest.count(TermKind::Reduce) > 0 ? SumRewriter(nest).defer() : nest;
}

}  // namespace fusile
