#include "symbolic/size_env.h"

#include <algorithm>
#include <array>

#include "support/text.h"
#include "symbolic/long_sizes.h"

namespace fusile {
namespace {

struct SizeClass {
  Interval bounds;
  i64 typical;
};

// A product with a small size is bound by reading its weights, and is best planned as a matrix-vector product. Two
// ordinary sizes multiply within 32 bits, and a row of one fits on chip.
constexpr auto kSizeClasses = std::to_array<SizeClass>({
    {{Interval{}.min, 4}, 2},
    {{5, 1 << 15}, 128},
    {{(1 << 15) + 1, Interval{}.max}, 1 << 17},
});

const SizeClass& class_of(i64 size) {
  return *std::ranges::find_if(kSizeClasses, [&](const SizeClass& candidate) { return size <= candidate.bounds.max; });
}

}  // namespace

bool SizeEnv::Guard::holds(std::span<const i64> values) const {
  const i64 a = evaluate(left, values);
  const i64 b = evaluate(right, values);
  return relation == Relation::AtMost ? a <= b : (a == b) == (relation == Relation::Equal);
}

Expr SizeEnv::add_size(std::string name, std::optional<i64> hint) {
  const Interval bounds{hint ? 1 : 0, kMaxSize};
  FUSILE_ASSERT(!hint || (*hint >= bounds.min && *hint <= bounds.max));
  const Expr expr = Expr::size(static_cast<int>(symbols_.size()), bounds);
  symbols_.push_back({.name = std::move(name), .expr = expr});
  if (hint) hints_.push_back(*hint);
  return expr;
}

Expr SizeEnv::add_number(i64 hint, Interval bounds) {
  FUSILE_ASSERT(has_hints() && hint >= bounds.min && hint <= bounds.max);
  const Expr expr = Expr::size(static_cast<int>(symbols_.size()), bounds);
  symbols_.push_back({.name = to_string(expr), .expr = expr, .has_class = false});
  hints_.push_back(hint);
  return expr;
}

void SizeEnv::note_extent(const Expr& extent) {
  for_each_atom(simplify(extent), [&](const Atom& atom) {
    if (atom.kind != AtomKind::Size || symbols_[atom.id].has_class) return;
    Symbol& symbol = symbols_[atom.id];
    symbol.has_class = true;
    if (hints_[atom.id] == 0) pin(symbol.expr);
    if (hints_[atom.id] > 0) symbol.expr = Expr::size(atom.id, {std::max<i64>(atom.bounds.min, 1), atom.bounds.max});
  });
}

Expr SizeEnv::derive(Derivation derivation) {
  if (!has_hints()) fail("this size cannot be written as an expression of the named sizes");
  const i64 value = derivation(hints_);
  // The sign is part of the variant: it gives a bound to a size, and keeps Reshape's -1 apart from one.
  const Interval bounds = value > 0 ? Interval{1, Interval{}.max} : Interval{Interval{}.min, 0};
  const Expr expr = Expr::size(static_cast<int>(symbols_.size()), bounds);
  symbols_.push_back(
      {.name = to_string(expr), .expr = expr, .derivation = std::move(derivation), .guards_before = guards_.size()});
  hints_.push_back(value);
  return expr;
}

i64 SizeEnv::hint(const Expr& expr) const {
  if (!expr.is_constant() && !has_hints()) fail("the result would depend on the value of the size {}", describe(expr));
  return evaluate(expr, hints_);
}

void SizeEnv::record(Guard guard) {
  if (std::ranges::find(guards_, guard) == guards_.end()) guards_.push_back(std::move(guard));
}

void SizeEnv::learn_equality(const Expr& a, const Expr& b) {
  // A symbol is only ever replaced in terms of earlier ones, so replacements cannot form a cycle.
  const auto replace = [&](const Expr& symbol, const Expr& value) {
    const Atom* atom = symbol.as_atom();
    if (atom == nullptr || atom->kind != AtomKind::Size) return false;
    bool only_earlier = true;
    for_each_atom(value,
                  [&](const Atom& other) { only_earlier &= other.kind != AtomKind::Size || other.id < atom->id; });
    if (only_earlier) symbols_[atom->id].replacement = value;
    return only_earlier;
  };
  if (!replace(a, b)) replace(b, a);
}

bool SizeEnv::is_equal(const Expr& a, const Expr& b) {
  if (a == b) return true;
  const Expr left = simplify(a);
  const Expr right = simplify(b);
  if (left == right) return true;
  const Interval left_bounds = left.bounds();
  const Interval right_bounds = right.bounds();
  // Sizes without hints belong to a hand-built graph, where different names mean different sizes.
  if (left_bounds.max < right_bounds.min || right_bounds.max < left_bounds.min || !has_hints()) return false;
  const bool equal = hint(left) == hint(right);
  record({equal ? Relation::Equal : Relation::Unequal, left, right});
  if (equal) learn_equality(left, right);
  return equal;
}

bool SizeEnv::is_equal(const Shape& a, const Shape& b) {
  return std::ranges::equal(a, b, [&](const Expr& x, const Expr& y) { return is_equal(x, y); });
}

bool SizeEnv::is_at_most(const Expr& a, const Expr& b) {
  const Expr left = simplify(a);
  const Expr right = simplify(b);
  if (provably_at_most(left, right)) return true;
  if (left.bounds().min > right.bounds().max || provably_at_most(right + 1, left)) return false;
  const bool at_most = hint(left) <= hint(right);
  record(at_most ? Guard{Relation::AtMost, left, right} : Guard{Relation::AtMost, right + 1, left});
  return at_most;
}

bool SizeEnv::may_be_at_most(const Expr& a, const Expr& b) {
  return has_hints() ? is_at_most(a, b) : !provably_at_most(b + 1, a);
}

i64 SizeEnv::pin(const Expr& expr) {
  const i64 value = hint(expr);
  is_equal(expr, value);
  return value;
}

Expr SizeEnv::simplify(const Expr& expr) const {
  if (!has_hints()) return expr;  // There are no guards to learn from.
  return substitute(expr, [&](const Atom& variable) -> std::optional<Expr> {
    if (variable.kind != AtomKind::Size) return std::nullopt;
    const Symbol& symbol = symbols_.at(variable.id);
    if (symbol.replacement) return simplify(*symbol.replacement);
    return variable.bounds != symbol.expr.bounds() ? std::optional(symbol.expr) : std::nullopt;
  });
}

void SizeEnv::classify() {
  for (std::size_t id = 0; id < symbols_.size(); ++id) {
    Symbol& symbol = symbols_[id];
    if (!symbol.has_class) continue;
    const Interval own = symbol.expr.bounds();
    const Interval of_class = class_of(hint(symbol.expr)).bounds;
    symbol.expr = Expr::size(static_cast<int>(id), {std::max(own.min, of_class.min), std::min(own.max, of_class.max)});
  }
}

std::vector<i64> SizeEnv::typical_values() const {
  std::vector<i64> values;
  values.reserve(symbols_.size());
  for (const Symbol& symbol : symbols_) {
    const i64 typical = class_of(symbol.has_class ? hint(symbol.expr) : 0).typical;
    values.push_back(symbol.replacement ? evaluate(*symbol.replacement, values) : typical);
  }
  return values;
}

std::optional<std::vector<i64>> SizeEnv::bind(std::vector<i64> supplied) const {
  std::vector<i64> values = std::move(supplied);
  std::size_t checked = 0;
  const auto guards_hold = [&](std::size_t end) {
    for (; checked < end; ++checked) {
      if (!guards_[checked].holds(values)) return false;
    }
    return true;
  };
  for (std::size_t id = 0; id < symbols_.size(); ++id) {
    const Symbol& symbol = symbols_[id];
    if (symbol.derivation) {
      if (!guards_hold(symbol.guards_before)) return std::nullopt;
      const i64 derived = symbol.derivation(std::span(values).first(id));
      values.insert(values.begin() + static_cast<std::ptrdiff_t>(id), derived);
    }
    const Interval bounds = symbol.expr.bounds();
    if (values.at(id) < bounds.min || values.at(id) > bounds.max) return std::nullopt;
  }
  return guards_hold(guards_.size()) ? std::optional(std::move(values)) : std::nullopt;
}

std::string SizeEnv::describe(const Expr& expr) const {
  if (has_hints()) return std::to_string(evaluate(expr, hints_));
  if (expr.complexity() > kLongExpression) return fmt::format("size_{:x}", expr.hash());
  return to_string(expr, [&](int id) { return symbols_.at(id).name; });
}

std::string SizeEnv::describe(const Shape& shape) const {
  return "[" + join(shape, ", ", [&](const Expr& size) { return describe(size); }) + "]";
}

}  // namespace fusile
