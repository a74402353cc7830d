#include "nest/shapes/softmax_chain.h"

#include <algorithm>
#include <limits>

#include "nest/axis_roles.h"
#include "nest/term_tests.h"
#include "support/dtype.h"

namespace fusile {
namespace {

using Kind = Scaling::Kind;

constexpr i64 kWidestHead = 256;

class ChainFinder {
 public:
  explicit ChainFinder(const Nest& nest) : nest_(nest) {}

  std::optional<SoftmaxChain> find() {
    const bool found = find_products() && follow_weights() && find_reductions() && reads_scores_only_in_passing();
    return found ? std::optional(chain_) : std::nullopt;
  }

 private:
  [[nodiscard]] const Term& term(TermId id) const { return nest_.terms[id]; }
  [[nodiscard]] bool is_of_row(TermId id) const { return contains(nest_.outer(), term(id).free); }

  bool find_products() {
    if (nest_.count(TermKind::Contract) != 2) return false;
    for (TermId id = 0; id < std::ssize(nest_.terms); ++id) {
      if (term(id).kind == TermKind::Contract) (chain_.scores == kNoTerm ? chain_.scores : chain_.pv) = id;
    }
    const Term& scores = term(chain_.scores);
    const Term& pv = term(chain_.pv);
    keys_ = pv.bound;
    const auto is_narrow = [&](IndexSet axes) { return nest_.extent(axes).bounds().max <= kWidestHead; };
    return scores.dtype == DType::Float32 && scores.free == (nest_.outer() | keys_) && is_narrow(scores.bound) &&
           is_narrow(pv.free & ~nest_.outer()) && !holds_loop(nest_, scores.operands[0]);
  }

  [[nodiscard]] TermId without_casts(TermId id) const {
    // The product rounds its operand in this way by itself.
    const auto is_kept = [&](TermId value) {
      return term(value).dtype == DType::Float32 || term(value).dtype == term(chain_.pv).operand_dtype;
    };
    while (applies(term(id), Op::Cast) && is_kept(term(id).operands[0])) id = term(id).operands[0];
    return id;
  }

  [[nodiscard]] bool is_zero(TermId id) const { return number_in(term(without_casts(id))) == 0; }
  [[nodiscard]] bool carries_weights(TermId id) const { return !is_of_row(id) && holds_loop(nest_, id); }

  /// The scaling that `id` applies, and the term that it applies it to.
  [[nodiscard]] std::optional<std::pair<Scaling, TermId>> scaling_at(TermId id) const {
    const Term& step = term(id);
    const std::vector<TermId>& in = step.operands;
    if (applies(step, Op::Div)) return {{{Kind::Over, in[1]}, in[0]}};
    if (applies(step, Op::Mul)) {
      const int side = carries_weights(in[0]) ? 0 : 1;
      return {{{Kind::Times, in[1 - side]}, in[side]}};
    }
    if (!applies(step, Op::Select)) return std::nullopt;
    if (is_zero(in[2])) return {{{Kind::ZeroUnless, in[0]}, in[1]}};
    if (!is_zero(in[1])) return std::nullopt;
    const Term& condition = term(in[0]);
    const bool tests_for_nan = applies(condition, Op::NotEqual) && condition.operands[0] == condition.operands[1] &&
                               without_casts(condition.operands[0]) == without_casts(in[2]);
    const Term& weights = term(without_casts(in[2]));
    if (tests_for_nan && applies(weights, Op::Div) && is_sum_of(weights.operands[1], weights.operands[0])) {
      return {{{Kind::ZeroIfNaN, weights.operands[1]}, in[2]}};
    }
    return {{{Kind::ZeroIf, in[0]}, in[2]}};
  }

  [[nodiscard]] bool reduces(TermId id, Reducer reducer) const {
    return term(id).kind == TermKind::Reduce && term(id).reducer == reducer && term(id).bound == keys_;
  }
  [[nodiscard]] bool is_sum_of(TermId id, TermId addend) const {
    return reduces(id, Reducer::Sum) && term(id).operands[0] == addend;
  }

  /// The weights are rounded to 16 bits before they are normalised.
  [[nodiscard]] bool may_overflow(const Scaling& scaling) const {
    if (!is_half(term(chain_.pv).operand_dtype)) return false;
    if (scaling.kind != Kind::Times) return scaling.kind == Kind::Over;
    const Term& factor = term(scaling.term);
    const DType source = applies(factor, Op::Cast) ? term(factor.operands[0]).dtype : factor.dtype;
    return source != DType::Bool && source != term(chain_.pv).operand_dtype;
  }

  bool follow_weights() {
    chain_.weights = without_casts(term(chain_.pv).operands[0]);
    while (const auto step = scaling_at(chain_.weights)) {
      const auto [scaling, inner] = *step;
      if (carries_weights(scaling.term)) return false;
      if (!is_of_row(scaling.term) && may_overflow(scaling)) return false;
      std::vector<Scaling>& list = is_of_row(scaling.term) ? chain_.of_row : chain_.of_element;
      list.insert(list.begin(), scaling);
      chain_.weights = without_casts(inner);
    }
    if (!applies(term(chain_.weights), Op::Exp)) return false;
    const Term& shifted = term(term(chain_.weights).operands[0]);
    if (!applies(shifted, Op::Sub) || shifted.dtype != DType::Float32) return false;
    chain_.logits = shifted.operands[0];
    chain_.row_max = shifted.operands[1];
    return reduces(chain_.row_max, Reducer::Max) && term(chain_.row_max).operands[0] == chain_.logits &&
           term(chain_.logits).free == term(chain_.scores).free;
  }

  [[nodiscard]] bool is_any_visible(TermId id) const {
    if (!reduces(id, Reducer::Max)) return false;
    const Term& test = term(term(id).operands[0]);
    return applies(test, Op::NotEqual) && test.operands[0] == chain_.logits &&
           number_in(term(test.operands[1])) == -std::numeric_limits<double>::infinity();
  }

  bool find_reductions() {
    for (TermId id = 0; id < std::ssize(nest_.terms); ++id) {
      if (term(id).kind != TermKind::Reduce || id == chain_.row_max) continue;
      if (!is_sum_of(id, chain_.weights) && !is_any_visible(id)) return false;
      (term(id).reducer == Reducer::Sum ? chain_.row_sum : chain_.any_visible) = id;
    }
    return true;
  }

  [[nodiscard]] bool reads_scores_only_in_passing() const {
    std::vector<bool> given(nest_.terms.size());
    for (const TermId id : chain_.reductions()) given[id] = true;
    given[chain_.pv] = true;
    std::vector<TermId> roots;
    if (!contains(nest_.stores.front().axes, term(chain_.pv).free)) return false;
    for (const Store& store : nest_.stores) {
      const std::vector<TermId> needed = nest_.dependencies({.operands = {store.value}, .index = store.offset});
      const bool is_statistic = store.axes == nest_.outer() && !needed_terms(nest_, needed)[chain_.pv];
      if (!is_statistic && !contains(store.axes, term(chain_.pv).free)) return false;
      roots.insert(roots.end(), needed.begin(), needed.end());
    }
    return !needed_terms(nest_, roots, given)[chain_.scores];
  }

  const Nest& nest_;
  SoftmaxChain chain_;
  IndexSet keys_ = 0;
};

}  // namespace

std::vector<TermId> SoftmaxChain::reductions() const {
  std::vector ids{row_max, row_sum, any_visible};
  std::erase(ids, kNoTerm);
  return ids;
}

std::optional<SoftmaxChain> find_softmax_chain(const Nest& nest) { return ChainFinder(nest).find(); }

}  // namespace fusile
