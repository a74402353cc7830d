#include "backend/gpu/index_printer.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>

#include "support/text.h"

namespace fusile {
namespace {

constexpr double kLargestNarrow = 0x1p30;

double magnitude(Interval bounds) {
  return std::max(std::fabs(static_cast<double>(bounds.min)), std::fabs(static_cast<double>(bounds.max)));
}

DType type_for(double magnitude) { return magnitude <= kLargestNarrow ? DType::Int32 : DType::Int64; }

/// A bound on every partial product and partial sum.
double largest_part(const Expr& expr) {
  double sum = std::fabs(static_cast<double>(expr.constant_part()));
  for (const Monomial& monomial : expr.monomials()) {
    double part = std::fabs(static_cast<double>(monomial.coefficient));
    for (const AtomPtr& factor : monomial.factors) part *= magnitude(factor->bounds);
    sum += part;
  }
  return sum;
}

}  // namespace

DType index_type(const Expr& expr) { return type_for(magnitude(expr.bounds())); }

std::string size_name(int id) { return fmt::format("s{}", id); }

std::string IndexPrinter::convert(const Text& value, DType type) const {
  return value.type == type ? value.text
                            : fmt::format("{}({})", dialect_->helper(dialect_->type(type), value.type), value.text);
}

std::string IndexPrinter::print(const Expr& expr, DType type) {
  return expr.is_constant() && type == DType::Int64 ? dialect_->literal(type, expr.constant_part())
                                                    : convert(print(expr), type);
}

std::string IndexPrinter::print_wrapping(const Expr& expr) {
  const auto is_wide = [](const Monomial& monomial) { return index_type(monomial.coefficient) == DType::Int64; };
  const bool has_wide_number =
      index_type(expr.constant_part()) == DType::Int64 || std::ranges::any_of(expr.monomials(), is_wide);
  return has_wide_number ? print(expr, DType::Int32) : print_sum(expr, DType::Int32).text;
}

IndexPrinter::Text IndexPrinter::print(const Expr& expr) { return print_sum(expr, type_for(largest_part(expr))); }

IndexPrinter::Text IndexPrinter::print_sum(const Expr& expr, DType type) {
  Text sum{.type = type};
  if (expr.is_constant()) return {dialect_->literal(sum.type, expr.constant_part()), sum.type};

  const auto append = [&](i64 coefficient, const std::string& factors) {
    const bool negated = coefficient < 0 && coefficient != std::numeric_limits<i64>::min();
    const i64 scale = negated ? -coefficient : coefficient;
    // The factors have the sum's type, and a small number takes it from them.
    const std::string number = dialect_->literal(index_type(scale), scale);
    if (!sum.text.empty()) {
      sum.text += negated ? " - " : " + ";
    } else if (negated) {
      sum.text += '-';
    }
    sum.text += factors.empty() ? number : scale == 1 ? factors : factors + " * " + number;
  };
  for (const Monomial& monomial : expr.monomials()) {
    append(monomial.coefficient,
           join(monomial.factors, " * ", [&](const AtomPtr& factor) { return convert(print(*factor), sum.type); }));
  }
  if (expr.constant_part() != 0) append(expr.constant_part(), "");
  return sum;
}

IndexPrinter::Text IndexPrinter::print(const Atom& atom) {
  if (atom.kind == AtomKind::Size) return {size_name(atom.id), DType::Int64};
  if (atom.kind == AtomKind::Index) {
    FUSILE_ASSERT(indices_.contains(atom.id));
    return indices_[atom.id];
  }
  const DType type = type_for(magnitude(atom.bounds));
  const std::string value = convert(print_operation(atom), type);
  const auto [known, is_new] = operations_.try_emplace(value);
  if (is_new) {
    known->second = code_->fresh("x");
    code_->line("{} = {};", dialect_->constant(type, known->second), value);
  }
  return {known->second, type};
}

IndexPrinter::Text IndexPrinter::print_operation(const Atom& atom) {
  const Expr right = atom.is_division() ? max(atom.right, 1) : atom.right;
  const DType type = type_for(std::max(largest_part(atom.left), largest_part(right)));
  const std::array texts{print(atom.left, type), print(right, type)};
  if (!atom.is_division()) {
    return {dialect_->call(atom.kind == AtomKind::Min ? Op::Min : Op::Max, type, type, texts), type};
  }
  const bool is_quotient = atom.kind == AtomKind::FloorDiv;
  if (atom.left.bounds().min < 0) {
    return {fmt::format("{}({})", dialect_->helper(is_quotient ? "floor_div" : "floor_mod", type), join(texts)), type};
  }
  const auto grouped = [](const Expr& expr, const std::string& text) {
    return expr.is_constant() || expr.as_atom() != nullptr ? text : fmt::format("({})", text);
  };
  return {fmt::format("{} {} {}", grouped(atom.left, texts[0]), is_quotient ? '/' : '%', grouped(right, texts[1])),
          type};
}

}  // namespace fusile
