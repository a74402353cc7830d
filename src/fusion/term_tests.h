// Questions about one term, for the code that looks for a shape among them.
#pragma once

#include <optional>
#include <variant>

#include "fusion/nest.h"

namespace fusile {

inline bool applies(const Term& term, Op op) { return term.kind == TermKind::Apply && term.op == op; }

/// The value of a floating-point literal.
inline std::optional<double> number_in(const Term& term) {
  const double* number = term.kind == TermKind::Literal ? std::get_if<double>(&term.literal) : nullptr;
  return number != nullptr ? std::optional(*number) : std::nullopt;
}

}  // namespace fusile
