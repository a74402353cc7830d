#include "nest/factors.h"

#include "nest/term_tests.h"
#include "support/dtype.h"

namespace fusile {

Factoring::Factoring(const Nest& nest) : nest_(nest) {
  reduced_.reserve(nest.terms.size());
  for (const Term& term : nest.terms) {
    IndexSet axes = term.kind == TermKind::Reduce ? term.bound : 0;
    for (const TermId dependency : nest.dependencies(term)) axes |= reduced_[dependency];
    reduced_.push_back(axes);
  }
}

TermId Factoring::max_of(TermId x, IndexSet axes) const {
  for (TermId id = x + 1; id < std::ssize(nest_.terms); ++id) {
    const Term& term = nest_.terms[id];
    if (reduces(term, Reducer::Max) && term.bound == axes && term.operands[0] == x) return id;
  }
  return kNoTerm;
}

/// A product rounds its operand to its own type by itself.
TermId Factoring::unrounded(TermId id, const Term& loop) const {
  while (applies(nest_.terms[id], Op::Cast)) {
    const Term& rounded = nest_.terms[nest_.terms[id].operands[0]];
    const bool is_round_trip = applies(rounded, Op::Cast) && is_half(rounded.dtype) &&
                               rounded.dtype == loop.operand_dtype &&
                               nest_.terms[rounded.operands[0]].dtype == loop.dtype;
    if (!is_round_trip) break;
    id = rounded.operands[0];
  }
  return id;
}

std::optional<LinearStep> Factoring::scaling_at(TermId id, const Term& loop) const {
  const Term& step = nest_.terms[id];
  const std::vector<TermId>& in = step.operands;
  const auto carries_weights = [&](TermId operand) {
    return (nest_.terms[operand].free & loop.bound) != 0 && waits(operand, loop.bound);
  };
  const auto is_zero = [&](TermId operand) { return number_in(nest_.terms[operand]) == 0; };

  if (applies(step, Op::Div)) return carries_weights(in[1]) ? std::nullopt : std::optional(LinearStep{id, 0});
  if (applies(step, Op::Mul)) {
    if (carries_weights(in[0]) && carries_weights(in[1])) return std::nullopt;
    const bool is_second = carries_weights(in[1]) || (nest_.terms[in[0]].free & loop.bound) == 0;
    return LinearStep{id, is_second ? 1 : 0};
  }
  if (!applies(step, Op::Select) || is_zero(in[1]) == is_zero(in[2])) return std::nullopt;
  if (!carries_weights(in[0])) return LinearStep{id, is_zero(in[2]) ? 1 : 2};

  const Term& test = nest_.terms[in[0]];
  const Term& quotient = nest_.terms[unrounded(in[2], loop)];
  if (!applies(test, Op::NotEqual) || test.operands[0] != test.operands[1] ||
      unrounded(test.operands[0], loop) != unrounded(in[2], loop) || !applies(quotient, Op::Div)) {
    return std::nullopt;
  }
  const Term& sum = nest_.terms[quotient.operands[1]];
  const std::optional<Exponentials> weights = exponentials_at(quotient.operands[0], loop.bound);
  const bool is_softmax = reduces(sum, Reducer::Sum) && sum.bound == loop.bound &&
                          sum.operands[0] == quotient.operands[0] && weights && weights->shift == weights->max;
  return is_softmax ? std::optional(LinearStep{id, 2, quotient.operands[1]}) : std::nullopt;
}

std::optional<Exponentials> Factoring::exponentials_at(TermId id, IndexSet axes) const {
  if (!applies(nest_.terms[id], Op::Exp)) return std::nullopt;
  const Term& exponent = nest_.terms[nest_.terms[id].operands[0]];
  if (!applies(exponent, Op::Sub) || (nest_.terms[exponent.operands[1]].free & axes) != 0) return std::nullopt;
  const TermId max = max_of(exponent.operands[0], axes);
  if (max == kNoTerm || max > id) return std::nullopt;
  return Exponentials{exponent.operands[0], exponent.operands[1], max};
}

std::optional<Addend> Factoring::addend_of(const Term& loop) const {
  const bool is_linear = loop.kind == TermKind::Contract || reduces(loop, Reducer::Sum);
  if (!is_linear || !is_float(loop.dtype) || !waits(loop.operands[0], loop.bound)) return std::nullopt;

  Addend addend{.weights = unrounded(loop.operands[0], loop)};
  while (waits(addend.weights, loop.bound)) {
    const std::optional<LinearStep> scaling = scaling_at(addend.weights, loop);
    if (!scaling) break;
    const bool is_of_row = (nest_.terms[factor_of(nest_, *scaling)].free & loop.bound) == 0;
    std::vector<LinearStep>& list = is_of_row ? addend.of_row : addend.of_element;
    list.insert(list.begin(), *scaling);
    addend.weights = unrounded(nest_.terms[addend.weights].operands[scaling->side], loop);
  }
  addend.exponentials = exponentials_at(addend.weights, loop.bound);
  return addend;
}

TermId factor_of(const Nest& nest, const LinearStep& scaling) {
  if (scaling.tested_sum != kNoTerm) return scaling.tested_sum;
  const Term& step = nest.terms[scaling.term];
  return step.operands[step.op == Op::Select ? 0 : 1 - scaling.side];
}

}  // namespace fusile
