// Questions about one term, for the code that looks for a shape among them.
#pragma once

#include <optional>
#include <variant>

#include "nest/nest.h"

namespace fusile {

inline bool applies(const Term& term, Op op) { return term.kind == TermKind::Apply && term.op == op; }

inline bool reduces(const Term& term, Reducer reducer) {
  return term.kind == TermKind::Reduce && term.reducer == reducer;
}

/// The value of a floating-point literal.
inline std::optional<double> number_in(const Term& term) {
  const double* number = term.kind == TermKind::Literal ? std::get_if<double>(&term.literal) : nullptr;
  return number != nullptr ? std::optional(*number) : std::nullopt;
}

/// Whether this store and the next write the two halves of an aligned pair, such as the parts of a complex number.
inline bool starts_pair(const Nest& nest, int store) {
  if (store + 1 >= std::ssize(nest.stores)) return false;
  const Store& first = nest.stores[store];
  const Store& second = nest.stores[store + 1];
  return first.tensor == second.tensor && first.axes == second.axes && second.offset == first.offset + 1 &&
         exact_div(first.offset, 2);
}

}  // namespace fusile
