// The operands of a product, as a device with instructions for half-precision or 8-bit products takes them.
#pragma once

#include "nest/nest.h"
#include "support/dtype.h"

namespace fusile {

inline bool multiplies_bytes(const Term& product) {
  return product.dtype == DType::Int32 && is_byte(product.operand_dtype);
}

/// Of the left operand. The right one has the same, but for the sign of a byte.
inline DType multiplied_type(const Term& product) {
  return is_half(product.operand_dtype) || multiplies_bytes(product) ? product.operand_dtype : product.dtype;
}

/// The term to read for operand `side`: one that was only widened from the multiplied type is read as it was.
inline TermId operand_of(const Nest& nest, const Term& product, int side) {
  const Term& term = nest.terms[product.operands[side]];
  if (term.kind != TermKind::Apply || term.op != Op::Cast) return product.operands[side];
  const DType source = nest.terms[term.operands[0]].dtype;
  const bool was_widened = multiplies_bytes(product) || (is_half(source) && source == product.operand_dtype);
  return was_widened ? term.operands[0] : product.operands[side];
}

inline DType multiplied_type(const Nest& nest, const Term& product, int side) {
  return multiplies_bytes(product) ? nest.terms[operand_of(nest, product, side)].dtype : multiplied_type(product);
}

/// Whether the operand can go from memory to the matrix units with no arithmetic on the way.
inline bool is_copied(const Nest& nest, const Term& product, int side) {
  const Term& term = nest.terms[operand_of(nest, product, side)];
  return term.kind == TermKind::Load && term.dtype == multiplied_type(nest, product, side);
}

}  // namespace fusile
