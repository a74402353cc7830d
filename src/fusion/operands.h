// The operands of a product, as a device with half-precision matrix units takes them.
#pragma once

#include "fusion/nest.h"
#include "support/dtype.h"

namespace fusile {

inline DType multiplied_type(const Term& product) {
  return is_half(product.operand_dtype) ? product.operand_dtype : product.dtype;
}

/// The term to read for operand `side`: one that was only widened from the multiplied type is read as it was.
inline TermId operand_of(const Nest& nest, const Term& product, int side) {
  const Term& term = nest.terms[product.operands[side]];
  const bool was_widened = term.kind == TermKind::Apply && term.op == Op::Cast && is_half(product.operand_dtype) &&
                           nest.terms[term.operands[0]].dtype == product.operand_dtype;
  return was_widened ? term.operands[0] : product.operands[side];
}

/// Whether the operand can go from memory to the matrix units with no arithmetic on the way.
inline bool is_copied(const Nest& nest, const Term& product, int side) {
  const Term& term = nest.terms[operand_of(nest, product, side)];
  return term.kind == TermKind::Load && term.dtype == multiplied_type(product);
}

}  // namespace fusile
