// The simplifier for floor division and remainder. A reshape flattens an index and takes it apart again; whether the
// parts come out free of divisions decides whether a load is a vector load.
#include <algorithm>
#include <numeric>

#include "symbolic/polynomial.h"

namespace fusile {
namespace {

/// value == quotient * divisor + rest
struct Division {
  Expr quotient;
  Expr rest;
};

const Monomial& leading_monomial(const Expr& expr) {
  return *std::ranges::max_element(expr.monomials(), {}, [](const Monomial& m) { return m.factors.size(); });
}

/// Takes out of `value` the multiples of `divisor` that can be seen in its monomials.
Division take_multiples(const Expr& value, const Expr& divisor) {
  const Monomial unit = divisor.is_constant() ? Monomial{divisor.constant_part(), {}} : leading_monomial(divisor);
  std::vector<Monomial> multiples;
  for (const Monomial& monomial : value.monomials()) {
    if (auto ratio = divide_monomial(monomial, unit)) multiples.push_back(std::move(*ratio));
  }
  const i64 whole = divisor.is_constant() ? floor_divide(value.constant_part(), unit.coefficient) : 0;
  const Expr quotient = polynomial(whole, std::move(multiples));
  return {quotient, add_scaled(value, quotient * divisor, -1)};
}

/// As `take_multiples`, if the rest can be brought into [0, divisor).
std::optional<Division> divide_completely(const Division& division, const Expr& divisor) {
  if (provably_within(division.rest, divisor)) return division;
  if (const auto constant = divisor.as_constant()) {
    const Interval bounds = division.rest.bounds();
    const i64 whole = floor_divide(bounds.min, *constant);
    if (bounds.min == Interval{}.min || bounds.max == Interval{}.max || whole != floor_divide(bounds.max, *constant)) {
      return std::nullopt;
    }
    return Division{division.quotient + whole, division.rest - (whole * divisor)};
  }
  // A reversed index, such as S - 1 - i, has lost one divisor too many.
  const Expr raised = add_scaled(division.rest, divisor, 1);
  if (provably_within(raised, divisor)) return Division{division.quotient - 1, raised};
  return std::nullopt;
}

/// Also takes the multiples of a constant divisor out of each coefficient: (9 * i + j) % 8 is i + j, if that is
/// below 8.
std::optional<Division> divide_coefficients(const Division& division, const Expr& divisor) {
  if (!divisor.is_constant()) return std::nullopt;
  std::vector<Monomial> multiples;
  for (const Monomial& monomial : division.rest.monomials()) {
    const i64 whole = monomial.coefficient / divisor.constant_part();
    if (whole > 0) multiples.push_back({whole, monomial.factors});
  }
  if (multiples.empty()) return std::nullopt;
  const Expr quotient = polynomial(0, std::move(multiples));
  return divide_completely({division.quotient + quotient, division.rest - (quotient * divisor)}, divisor);
}

/// value == high * factor + low, with low in [0, factor), and divisor == factor * cofactor.
struct Digits {
  Expr high;
  Expr low;
  Expr factor;
  Expr cofactor;
};

Monomial common_factor(const Monomial& a, const Monomial& b) {
  Monomial common{.coefficient = std::gcd(a.coefficient, b.coefficient), .factors = {}};
  for (const AtomPtr& factor : a.factors) {
    common.factors.push_back(factor);
    if (factor->indices != 0 || factor->bounds.min < 0 || !divide_monomial(b, common)) common.factors.pop_back();
  }
  return common;
}

/// Looks for low digits of `value` that cannot carry into a quotient by `divisor`: (8 * i + j) / 32 is i / 4.
std::optional<Digits> split_digits(const Expr& value, const Expr& divisor) {
  const Monomial unit = divisor.is_constant() ? Monomial{divisor.constant_part(), {}} : leading_monomial(divisor);
  for (const Monomial& monomial : value.monomials()) {
    const Expr factor = expr_of(common_factor(monomial, unit));
    if (factor == 1 || factor == divisor) continue;
    const auto cofactor = exact_div(divisor, factor);
    if (!cofactor) continue;
    if (const auto digits = divide_completely(take_multiples(value, factor), factor)) {
      return Digits{digits->quotient, digits->rest, factor, *cofactor};
    }
  }
  return std::nullopt;
}

/// Modulo d, a remainder modulo a multiple of d is its dividend. A scaled remainder stays: each further step would
/// scale its dividend again, until that overflowed.
std::optional<Expr> drop_inner_remainder(const Expr& value, const Expr& divisor) {
  for (const Monomial& monomial : value.monomials()) {
    const Atom& atom = *monomial.factors.front();
    const bool is_bare_remainder =
        monomial.coefficient == 1 && monomial.factors.size() == 1 && atom.kind == AtomKind::Mod;
    if (is_bare_remainder && exact_div(atom.right, divisor))
      return add_scaled(value, expr_of(monomial), -1) + atom.left;
  }
  return std::nullopt;
}

i64 count_divisions(const Expr& expr) {
  return std::ranges::count_if(expr.monomials(), [](const Monomial& monomial) {
    return std::ranges::any_of(monomial.factors, &Atom::is_division);
  });
}

bool is_at_most_one(const Expr& divisor) { return divisor.bounds().max <= 1; }

}  // namespace

std::optional<Expr> exact_div(const Expr& value, const Expr& divisor) {
  if (divisor == 0) return std::nullopt;
  if (divisor.is_constant() && divisor.constant_part() < 0) return exact_div(-value, -divisor);
  Division division{0, value};
  // Dividing by a sum can uncover further multiples, one degree at a time.
  constexpr int kMaxDegree = 4;
  for (int round = 0; round < kMaxDegree && division.rest != 0; ++round) {
    const Division step = take_multiples(division.rest, divisor);
    if (step.quotient == 0) break;
    division = {add_scaled(division.quotient, step.quotient, 1), step.rest};
  }
  return division.rest == 0 ? std::optional(division.quotient) : std::nullopt;
}

Expr floor_div(const Expr& value, const Expr& divisor) {
  if (is_at_most_one(divisor)) return value;
  if (provably_within(value, divisor)) return 0;
  const Division division = take_multiples(value, divisor);
  if (const auto complete = divide_completely(division, divisor)) return complete->quotient;
  if (const auto complete = divide_coefficients(division, divisor)) return complete->quotient;
  const auto& [quotient, rest] = division;
  if (const auto digits = split_digits(rest, divisor)) return quotient + floor_div(digits->high, digits->cofactor);
  if (const Atom* inner = rest.as_atom()) {
    if (inner->kind == AtomKind::FloorDiv) return quotient + floor_div(inner->left, inner->right * divisor);
    // One spelling for a middle digit, the one that `rejoin_divisions` can undo: (x % ab) / a is (x / a) % b.
    const auto radix = inner->kind == AtomKind::Mod ? exact_div(inner->right, divisor) : std::nullopt;
    if (radix) return quotient + mod(floor_div(inner->left, divisor), *radix);
  }
  // Taking multiples out must not cost the knowledge that the dividend is not negative.
  if (value.bounds().min >= 0 && rest.bounds().min < 0) return make_atom(AtomKind::FloorDiv, value, divisor);
  return add_scaled(quotient, make_atom(AtomKind::FloorDiv, rest, divisor), 1);
}

Expr ceil_div(const Expr& value, const Expr& divisor) { return floor_div(value + divisor - 1, divisor); }

Expr mod(const Expr& value, const Expr& divisor) {
  if (is_at_most_one(divisor)) return 0;
  if (provably_within(value, divisor)) return value;
  const Division division = take_multiples(value, divisor);
  if (const auto complete = divide_completely(division, divisor)) return complete->rest;
  if (const auto complete = divide_coefficients(division, divisor)) return complete->rest;
  const Expr& rest = division.rest;
  if (const auto digits = split_digits(rest, divisor)) {
    return (mod(digits->high, digits->cofactor) * digits->factor) + digits->low;
  }
  if (const auto simpler = drop_inner_remainder(rest, divisor)) return mod(*simpler, divisor);
  return make_atom(AtomKind::Mod, value.bounds().min >= 0 && rest.bounds().min < 0 ? value : rest, divisor);
}

Expr rejoin_divisions(const Expr& sum) {
  const i64 divisions = count_divisions(sum);
  if (divisions < 2) return sum;
  for (const Monomial& monomial : sum.monomials()) {
    for (const AtomPtr& factor : monomial.factors) {
      if (factor->kind != AtomKind::Mod) continue;
      const Expr weight = expr_of(*divide_monomial(monomial, {.coefficient = 1, .factors = {factor}}));
      const Expr opened = add_scaled(factor->left, floor_div(factor->left, factor->right) * factor->right, -1);
      const Expr candidate = add_scaled(add_scaled(sum, expr_of(monomial), -1), weight * opened, 1);
      // A quotient that merely merges with another, and does not cancel, would loosen the bounds for good.
      const bool is_as_tight = candidate.bounds().min >= sum.bounds().min && candidate.bounds().max <= sum.bounds().max;
      if (count_divisions(candidate) < divisions && is_as_tight) return rejoin_divisions(candidate);
    }
  }
  return sum;
}

}  // namespace fusile
