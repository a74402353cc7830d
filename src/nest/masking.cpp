#include "nest/masking.h"

#include <algorithm>

#include "nest/axis_roles.h"

namespace fusile {
namespace {

std::optional<TermId> only_user(const Nest& nest, TermId id) {
  if (std::ranges::find(nest.stores, id, &Store::value) != nest.stores.end()) return std::nullopt;
  std::optional<TermId> user;
  for (TermId other = id + 1; other < std::ssize(nest.terms); ++other) {
    const auto uses = std::ranges::count(nest.terms[other].operands, id);
    if (uses > 1 || (uses == 1 && user)) return std::nullopt;
    if (uses == 1) user = other;
  }
  return user;
}

/// Whether `user` gives a moderate number for a moderate `operand`, zero included.
bool keeps_moderate(const Nest& nest, const Term& user, TermId operand) {
  const auto is_literal = [&](TermId id) { return id == operand || nest.terms[id].kind == TermKind::Literal; };
  const bool scales = user.op == Op::Mul || user.op == Op::Add || (user.op == Op::Div && user.operands[0] == operand);
  return user.op == Op::Tanh || (scales && std::ranges::all_of(user.operands, is_literal));
}

}  // namespace

std::optional<Mask> find_mask(const Nest& nest, TermId product) {
  const IndexSet axes = nest.terms[product].free;
  const auto can_mask = [&](TermId id) {
    const IndexSet free = nest.terms[id].free;
    return contains(axes, free) && !contains(nest.outer(), free) && !holds_loop(nest, id);
  };
  std::optional<Mask> additive;
  bool is_moderate = nest.terms[product].dtype == DType::Float32;
  TermId score = product;
  while (const auto id = only_user(nest, score)) {
    const Term& user = nest.terms[*id];
    if (user.kind != TermKind::Apply) break;
    if (user.op == Op::Select && can_mask(user.operands[0])) {
      return Mask{user.operands[0], user.operands[1] == score ? Mask::Matters::WhereTrue : Mask::Matters::WhereFalse,
                  *id};
    }
    const TermId other = user.operands[user.operands[0] == score ? user.operands.size() - 1 : 0];
    if (user.op == Op::Add && is_moderate && can_mask(other)) {
      // Of a bias and a mask, the mask is added last.
      additive = Mask{other, Mask::Matters::WhereAboveAbsorbing, *id};
    } else {
      is_moderate = is_moderate && keeps_moderate(nest, user, score);
    }
    score = *id;
  }
  return additive;
}

}  // namespace fusile
