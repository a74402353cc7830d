// The unsimplified constructors that the files of the simplifier share.
#pragma once

#include <vector>

#include "symbolic/expr.h"

namespace fusile {

/// Sorts the monomials and collects like ones. The factors of each must already be sorted.
Expr polynomial(i64 constant, std::vector<Monomial> monomials);

Expr expr_of(const Monomial& monomial);
Expr expr_of(const AtomPtr& atom);

/// An operator's atom as it stands, or its value if the bounds leave only one.
Expr make_atom(AtomKind kind, const Expr& left, const Expr& right);

/// The operator of such an atom, simplified.
Expr apply(AtomKind kind, const Expr& left, const Expr& right);

/// `value / divisor`, if the coefficient divides and every factor of `divisor` is one of `value`.
std::optional<Monomial> divide_monomial(const Monomial& value, const Monomial& divisor);

/// `a + scale * b`, without looking for a quotient and a remainder that rejoin.
Expr add_scaled(const Expr& a, const Expr& b, i64 scale);

/// Turns `d * (x / d) + x % d` back into `x`, wherever a multiple of it stands in `sum`.
Expr rejoin_divisions(const Expr& sum);

/// Turns `max(n - k, 0) + min(n, k)`, the lengths of two slices that meet, back into `n`.
Expr rejoin_extremes(const Expr& sum);

Interval bounds_of(const Monomial& monomial);
Interval bounds_of(AtomKind kind, Interval left, Interval right);
Interval operator+(Interval a, Interval b);

}  // namespace fusile
