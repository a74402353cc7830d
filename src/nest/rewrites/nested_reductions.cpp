#include "nest/rewrites/nested_reductions.h"

#include <algorithm>

#include "nest/nest_builder.h"
#include "nest/term_tests.h"

namespace fusile {
namespace {

bool repeats_its_operand(const Nest& nest, const Term& outer) {
  if (outer.kind != TermKind::Reduce || finds_position(outer.reducer)) return false;
  const Term& inner = nest.terms[outer.operands.front()];
  return reduces(inner, outer.reducer) && (inner.bound & outer.bound) == 0 && contains(inner.free, outer.bound);
}

}  // namespace

Nest merge_nested_reductions(const Nest& nest) {
  if (std::ranges::none_of(nest.terms, [&](const Term& term) { return repeats_its_operand(nest, term); })) return nest;
  std::vector<int> uses(nest.terms.size());
  for (const Store& store : nest.stores) ++uses[store.value];
  for (const Term& term : nest.terms) {
    for (const TermId operand : term.operands) ++uses[operand];
  }
  const VariableMap same = VariableMap::identity(nest);
  const Nest rewired = remap(nest, same, [&](TermId id, Term& term, NestBuilder& builder) {
    if (!repeats_its_operand(builder.nest(), term) || uses[nest.terms[id].operands.front()] > 1) return;
    const Term& inner = builder[term.operands.front()];
    term.bound |= inner.bound;
    term.operands = inner.operands;
  });
  return remap(rewired, same);  // Drops the inner ones.
}

}  // namespace fusile
