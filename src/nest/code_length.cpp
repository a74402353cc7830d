#include "nest/code_length.h"

namespace fusile {

i64 length_of_terms(const Nest& nest) {
  // A gather is an instruction or two for each lane.
  constexpr int kTermsPerGather = 16;
  i64 length = 0;
  for (const Term& term : nest.terms) {
    const bool gathers = term.kind == TermKind::Load && nest.dependencies(term) != term.operands;
    length += gathers || term.kind == TermKind::Position ? kTermsPerGather : 1;
  }
  return length;
}

i64 length_of_indices(const Nest& nest) {
  i64 length = 0;
  for (const Term& term : nest.terms) {
    for (const Monomial& monomial : term.index.monomials()) {
      for (const AtomPtr& factor : monomial.factors) {
        // Arithmetic on sizes alone is done once.
        if (!factor->is_variable() && factor->indices != 0) length += 1 + factor->left.complexity();
      }
    }
  }
  return length;
}

}  // namespace fusile
