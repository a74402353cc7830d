#include "symbolic/long_sizes.h"

#include "symbolic/polynomial.h"

namespace fusile {
namespace {

// A symbol hides what could be proved of a size, so only those far longer than any of a common model become one.
constexpr i64 kLongestSize = 48;
constexpr i64 kLongestPart = 8;

Expr as_symbol(SizeEnv& sizes, const Expr& size) {
  return sizes.derive([size](std::span<const i64> values) { return evaluate(size, values); });
}

}  // namespace

Expr shortened(SizeEnv& sizes, const Expr& size) {
  return size.complexity() > kLongestSize && sizes.has_hints() ? as_symbol(sizes, size) : size;
}

Expr SizeTranslator::operator()(const Expr& size) {
  if (size.complexity() > kLongestSize && target_.has_hints()) return target_.simplify(in_symbols(size));
  return substitute(size, [&](const Atom& symbol) { return target_.simplify(value_of_(symbol.id)); });
}

Expr SizeTranslator::in_symbols(const Expr& size) {
  Expr sum = size.constant_part();
  for (const Monomial& monomial : size.monomials()) {
    Expr term = monomial.coefficient;
    for (const AtomPtr& atom : monomial.factors) {
      if (!atoms_.contains(atom)) {
        const Expr value = atom->is_variable() ? value_of_(atom->id)
                                               : apply(atom->kind, in_symbols(atom->left), in_symbols(atom->right));
        atoms_.emplace(atom, value.complexity() > kLongestPart ? as_symbol(target_, value) : value);
      }
      term = term * atoms_.at(atom);
    }
    sum = sum + term;
  }
  return sum;
}

}  // namespace fusile
