#include "nest/constant_operands.h"

#include "nest/operands.h"
#include "support/dtype.h"

namespace fusile {

bool has_constant_right(const Nest& nest, const Term& product, TensorTable tensors) {
  const TermId right = product.operands[1];
  const std::vector<bool> needed = needed_terms(nest, std::span(&right, 1));
  bool is_constant = !nest.has_ragged_depth() && nest.extent(nest.terms[right].free | product.bound).is_constant();
  for (TermId id = 0; id <= right && is_constant; ++id) {
    const Term& term = nest.terms[id];
    if (!needed[id]) continue;
    is_constant = term.kind != TermKind::Load || tensors[term.tensor].is_constant;
    for_each_atom(term.index, [&](const Atom& atom) { is_constant = is_constant && atom.kind != AtomKind::Size; });
  }
  return is_constant;
}

bool is_packable(const Nest& nest, const Term& product, TensorTable tensors) {
  constexpr double kMaxGrowth = 2;
  if (!has_constant_right(nest, product, tensors)) return false;
  const TermId right = product.operands[1];
  const std::vector<bool> needed = needed_terms(nest, std::span(&right, 1));
  double source_bytes = 0;
  for (TermId id = 0; id <= right; ++id) {
    const Term& term = nest.terms[id];
    if (!needed[id] || term.kind != TermKind::Load) continue;
    source_bytes += static_cast<double>(bytes_of(term.dtype, tensors[term.tensor].elements.constant_part()));
  }
  const auto elements = static_cast<double>(nest.extent(nest.terms[right].free | product.bound).constant_part());
  const double element_bytes = multiplies_bytes(product) ? 1 : static_cast<double>(bytes_of(product.dtype));
  return elements * element_bytes <= kMaxGrowth * source_bytes;
}

}  // namespace fusile
