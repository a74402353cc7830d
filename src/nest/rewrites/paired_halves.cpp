#include "nest/rewrites/paired_halves.h"

#include <algorithm>

#include "nest/nest_builder.h"

namespace fusile {
namespace {

/// An axis of the columns that a condition of a right operand cuts in the middle.
std::optional<int> halved_axis(const Nest& nest) {
  IndexSet candidates = 0;
  for (const Term& term : nest.terms) {
    if (term.kind == TermKind::Contract) candidates |= term.free & ~nest.outer();
  }
  for (const Term& term : nest.terms) {
    candidates &= ~(term.kind == TermKind::Position ? term.free : term.bound);
  }
  for (const Term& term : nest.terms) {
    if (term.kind != TermKind::Condition || !std::has_single_bit(term.free) || !contains(candidates, term.free))
      continue;
    const int axis = innermost(term.free);
    const std::optional<Expr> half = exact_div(nest.variables[axis].extent, 2);
    if (half && *half != 1 && term.index == nest.variable(axis) - *half) return axis;
  }
  return std::nullopt;
}

Nest half_of(const Nest& nest, int axis, int which) {
  VariableMap map = VariableMap::identity(nest);
  const Expr half = floor_div(nest.variables[axis].extent, 2);
  map.variables[axis].extent = half;
  map.values[axis] = Expr::index(axis, half) + (half * which);
  return remap(nest, map);
}

/// Both nests have the same variables. The terms that they have in common become one.
Nest joined(Nest nest, const Nest& other, int axis) {
  const auto shift = static_cast<TermId>(nest.terms.size());
  for (Term term : other.terms) {
    for (TermId& operand : term.operands) operand += shift;
    nest.terms.push_back(std::move(term));
  }
  for (Store store : other.stores) {
    store.value += shift;
    if (contains(store.axes, index_bit(axis))) nest.stores.push_back(std::move(store));
  }
  for (std::size_t id = 0; id < nest.variables.size(); ++id) {
    const TermId position = other.variables[id].position;
    if (nest.variables[id].position == kNoTerm && position != kNoTerm) nest.variables[id].position = position + shift;
  }
  // The first rebuilding leaves behind what it has simplified away.
  nest = remap(nest, VariableMap::identity(nest));
  return remap(nest, VariableMap::identity(nest));
}

}  // namespace

Nest pair_halves(Nest nest) {
  const int products = nest.count(TermKind::Contract);
  const std::optional<int> axis = products > 1 ? halved_axis(nest) : std::nullopt;
  if (!axis) return nest;
  Nest paired = joined(half_of(nest, *axis, 0), half_of(nest, *axis, 1), *axis);
  return paired.count(TermKind::Contract) <= products ? paired : nest;
}

}  // namespace fusile
