// Interval arithmetic, and proofs of inequalities that intervals alone cannot give, such as b * S + s < B * S.
#include <algorithm>

#include "symbolic/polynomial.h"

namespace fusile {
namespace {

constexpr i64 kLowest = std::numeric_limits<i64>::min();
constexpr i64 kHighest = std::numeric_limits<i64>::max();

bool is_unbounded(i64 bound) { return bound == kLowest || bound == kHighest; }

/// Exporters write the extremes of int64 for "no bound"; adding or subtracting those would overflow.
bool is_huge(const Expr& expr) {
  constexpr i64 kHuge = i64{1} << 62;
  return expr.constant_part() >= kHuge || expr.constant_part() <= -kHuge;
}

i64 add_bounds(i64 a, i64 b, i64 unbounded) {
  i64 sum = 0;
  return a == unbounded || b == unbounded || __builtin_add_overflow(a, b, &sum) ? unbounded : sum;
}

i64 multiply_bounds(i64 a, i64 b) {
  if (a == 0 || b == 0) return 0;
  i64 result = 0;
  if (!is_unbounded(a) && !is_unbounded(b) && !__builtin_mul_overflow(a, b, &result)) return result;
  return (a < 0) == (b < 0) ? kHighest : kLowest;
}

i64 divide_bounds(i64 value, i64 divisor) { return is_unbounded(value) ? value : floor_divide(value, divisor); }

Interval operator*(Interval a, Interval b) {
  const auto [least, most] = std::minmax({multiply_bounds(a.min, b.min), multiply_bounds(a.min, b.max),
                                          multiply_bounds(a.max, b.min), multiply_bounds(a.max, b.max)});
  return {least, most};
}

enum class Side : std::uint8_t { Lower, Upper };

std::optional<Expr> extreme(const Expr& expr, Side side);

/// A bound on an atom in terms of sizes alone.
std::optional<Expr> extreme(const AtomPtr& atom, Side side) {
  if (atom->indices == 0) return expr_of(atom);
  const i64 numeric = side == Side::Lower ? atom->bounds.min : atom->bounds.max;
  if (side == Side::Upper && atom->kind == AtomKind::Index) return atom->left - 1;
  if (side == Side::Upper && atom->kind == AtomKind::Mod && atom->right.indices() == 0) return atom->right - 1;
  if (side == Side::Upper && atom->kind == AtomKind::FloorDiv && atom->right.indices() == 0) {
    if (const auto top = extreme(atom->left, side)) return floor_div(*top, atom->right);
  }
  if (atom->kind == (side == Side::Upper ? AtomKind::Min : AtomKind::Max)) {
    if (atom->left.indices() == 0) return atom->left;
    if (atom->right.indices() == 0) return atom->right;
  }
  return is_unbounded(numeric) ? std::nullopt : std::optional<Expr>(numeric);
}

std::optional<Expr> extreme(const Monomial& monomial, Side side) {
  const Side factor_side = (monomial.coefficient > 0) == (side == Side::Upper) ? Side::Upper : Side::Lower;
  Expr result = monomial.coefficient;
  const bool varies = std::ranges::any_of(monomial.factors, [](const AtomPtr& atom) { return atom->indices != 0; });
  for (const AtomPtr& factor : monomial.factors) {
    // A product is monotonic in each factor only while none is negative.
    if (varies && monomial.factors.size() > 1 && factor->bounds.min < 0) return std::nullopt;
    const auto bound = extreme(factor, factor_side);
    if (!bound) return std::nullopt;
    result = result * *bound;
  }
  return result;
}

std::optional<Expr> extreme(const Expr& expr, Side side) {
  if (expr.indices() == 0) return expr;
  Expr result = expr.constant_part();
  for (const Monomial& monomial : expr.monomials()) {
    const auto bound = extreme(monomial, side);
    if (!bound) return std::nullopt;
    result = add_scaled(result, *bound, 1);
  }
  return result;
}

/// Finds a negative monomial that divides a positive one, as in B * S - S, and shrinks the positive one onto it.
std::optional<Expr> cancel_dominated(const Expr& expr) {
  for (const Monomial& negative : expr.monomials()) {
    const Monomial unit{.coefficient = 1, .factors = negative.factors};
    if (negative.coefficient > 0 || bounds_of(unit).min < 0) continue;
    for (const Monomial& positive : expr.monomials()) {
      const auto ratio = positive.coefficient > 0 ? divide_monomial(positive, unit) : std::nullopt;
      const i64 least = ratio ? bounds_of(*ratio).min : 0;
      if (least > 0 && least != kHighest)
        return add_scaled(add_scaled(expr, expr_of(positive), -1), expr_of(unit), least);
    }
  }
  return std::nullopt;
}

/// The expressions that bound `expr` from below once one operator that stands alone in a monomial is opened up.
std::vector<Expr> relaxations(const Expr& expr) {
  for (const Monomial& monomial : expr.monomials()) {
    if (monomial.factors.size() != 1) continue;
    const Atom& atom = *monomial.factors.front();
    const i64 scale = monomial.coefficient;
    const auto replaced = [&](const Expr& bound) {
      return add_scaled(add_scaled(expr, expr_of(monomial), -1), bound, scale);
    };
    if (atom.kind == (scale < 0 ? AtomKind::Min : AtomKind::Max)) return {replaced(atom.left), replaced(atom.right)};
    // d * (x / d) lies in (x - d, x].
    const auto divisor = atom.kind == AtomKind::FloorDiv ? atom.right.as_constant() : std::nullopt;
    if (divisor && scale % *divisor == 0) {
      const Expr bound = scale < 0 ? atom.left : atom.left - (*divisor - 1);
      return {add_scaled(add_scaled(expr, expr_of(monomial), -1), bound, scale / *divisor)};
    }
  }
  return {};
}

bool provably_nonnegative(const Expr& expr, int depth) {
  const Interval bounds = expr.bounds();
  if (bounds.min >= 0) return true;
  if (bounds.max < 0 || depth == 0) return false;
  if (expr.indices() != 0) {
    const auto least = extreme(expr, Side::Lower);
    return least && provably_nonnegative(*least, depth - 1);
  }
  if (const auto smaller = cancel_dominated(expr)) return provably_nonnegative(*smaller, depth - 1);
  return std::ranges::any_of(relaxations(expr), [&](const Expr& e) { return provably_nonnegative(e, depth - 1); });
}

}  // namespace

Interval operator+(Interval a, Interval b) {
  return {add_bounds(a.min, b.min, kLowest), add_bounds(a.max, b.max, kHighest)};
}

Interval bounds_of(const Monomial& monomial) {
  Interval result{monomial.coefficient, monomial.coefficient};
  for (const AtomPtr& factor : monomial.factors) result = result * factor->bounds;
  return result;
}

Interval bounds_of(AtomKind kind, Interval left, Interval right) {
  const Interval divisor{std::max<i64>(right.min, 1), std::max<i64>(right.max, 1)};
  switch (kind) {
    case AtomKind::FloorDiv:
      return {divide_bounds(left.min, left.min < 0 ? divisor.min : divisor.max),
              divide_bounds(left.max, left.max < 0 ? divisor.max : divisor.min)};
    case AtomKind::Mod: {
      const i64 last = add_bounds(divisor.max, -1, kHighest);
      return {0, left.min >= 0 ? std::min(left.max, last) : last};
    }
    case AtomKind::Min: return {std::min(left.min, right.min), std::min(left.max, right.max)};
    case AtomKind::Max: return {std::max(left.min, right.min), std::max(left.max, right.max)};
    default: FUSILE_UNREACHABLE();
  }
}

bool provably_at_most(const Expr& a, const Expr& b) {
  constexpr int kProofDepth = 5;
  const Interval left = a.bounds();
  const Interval right = b.bounds();
  if (left.max <= right.min && (a.is_constant() || left.max != kHighest) && (b.is_constant() || right.min != kLowest)) {
    return true;
  }
  if (left.min > right.max || is_huge(a) || is_huge(b)) return false;
  try {
    return provably_nonnegative(add_scaled(b, a, -1), kProofDepth);
  } catch (const Error&) {
    return false;  // A product of bounds overflowed, which says nothing of the values.
  }
}

Expr rejoin_extremes(const Expr& sum) {
  const auto is = [](const Monomial& monomial, AtomKind kind) {
    const Atom& atom = *monomial.factors.front();
    return atom.kind == kind && atom.indices == 0 && monomial.factors.size() == 1;
  };
  for (const Monomial& greater : sum.monomials()) {
    if (!is(greater, AtomKind::Max)) continue;
    const Atom& high = *greater.factors.front();
    for (const Monomial& lesser : sum.monomials()) {
      if (!is(lesser, AtomKind::Min) || lesser.coefficient != greater.coefficient) continue;
      const Atom& low = *lesser.factors.front();
      // Where the two sums are equal, each operand of the maximum wins together with one of the minimum.
      for (const auto& [first, second] : {std::pair(low.left, low.right), std::pair(low.right, low.left)}) {
        if (is_huge(first) || is_huge(second) || is_huge(high.left) || is_huge(high.right)) continue;
        const Expr joined = add_scaled(high.left, first, 1);
        if (joined != add_scaled(high.right, second, 1)) continue;
        const Expr rest = add_scaled(add_scaled(sum, expr_of(greater), -1), expr_of(lesser), -1);
        const Expr candidate = add_scaled(rest, joined, greater.coefficient);
        if (candidate.bounds().min >= sum.bounds().min) return rejoin_extremes(candidate);
      }
    }
  }
  return sum;
}

Expr min(const Expr& a, const Expr& b) {
  if (provably_at_most(a, b)) return a;
  if (provably_at_most(b, a)) return b;
  return a.hash() < b.hash() ? make_atom(AtomKind::Min, a, b) : make_atom(AtomKind::Min, b, a);
}

Expr max(const Expr& a, const Expr& b) {
  if (provably_at_most(a, b)) return b;
  if (provably_at_most(b, a)) return a;
  return a.hash() < b.hash() ? make_atom(AtomKind::Max, a, b) : make_atom(AtomKind::Max, b, a);
}

}  // namespace fusile
