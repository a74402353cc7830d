#include "nest/shapes/matvec.h"

#include <algorithm>

#include "support/dtype.h"

namespace fusile {
namespace {

// Symbolic rows are often a batch times a length, which seldom both reach their bounds.
constexpr i64 kSlackOfSymbolicRows = 4;

}  // namespace

bool is_matvec(const Nest& nest, const Target& target) {
  const Expr rows = nest.extent(nest.rows);
  // Each row then reads its matrix for itself, and few read the same.
  if (nest.ragged)
    return !nest.ragged->is_depth && target.matvec_rows > 0 && provably_at_most(rows, nest.extent(nest.batch));
  if (!rows.is_constant()) return rows.bounds().max <= target.matvec_rows * kSlackOfSymbolicRows;
  // Wider weights take longer to arrive.
  const auto multiplies_halves = [](const Term& term) {
    return term.kind == TermKind::Contract && is_half(term.operand_dtype);
  };
  return rows.constant_part() <= i64{target.matvec_rows} * (std::ranges::any_of(nest.terms, multiplies_halves) ? 1 : 2);
}

bool is_matvec_after_statistics(const Nest& nest, const Target& target) {
  if (nest.count(TermKind::Contract) == 0 || nest.batch != 0 || !is_matvec(nest, target)) return false;
  std::vector<bool> needs_product(nest.terms.size());
  for (TermId id = 0; id < std::ssize(nest.terms); ++id) {
    const Term& term = nest.terms[id];
    const bool follows =
        std::ranges::any_of(nest.dependencies(term), [&](TermId other) { return needs_product[other]; });
    if ((term.is_loop() && follows) || (term.kind == TermKind::Reduce && term.free != nest.rows)) return false;
    needs_product[id] = follows || term.kind == TermKind::Contract;
  }
  return true;
}

}  // namespace fusile
