#include "backend/gpu/scope.h"

#include <fmt/args.h>

#include <array>

#include "support/dtype.h"

namespace fusile {
namespace {

Reducer reducer_of(const Term& loop) { return loop.kind == TermKind::Contract ? Reducer::Sum : loop.reducer; }

}  // namespace

std::string buffer_name(int position) { return fmt::format("b{}", position); }

std::vector<bool> terms_in_reach(const Nest& nest, std::span<const TermId> roots, const std::vector<bool>& given) {
  std::vector<bool> reached(nest.terms.size());
  for (const TermId root : roots) reached[root] = true;
  for (std::size_t id = nest.terms.size(); id-- > 0;) {
    if (!reached[id] || (!given.empty() && given[id]) || nest.terms[id].is_loop()) continue;
    for (const TermId dependency : nest.dependencies(nest.terms[id])) reached[dependency] = true;
  }
  return reached;
}

std::map<int, Expr> point_at(const Nest& nest, std::span<const int> axes, const Expr& position) {
  std::vector<Expr> extents;
  for (const int axis : axes) extents.push_back(nest.variables[axis].extent);
  const std::vector<Expr> digits = unflatten(position, extents);
  std::map<int, Expr> point;
  for (std::size_t i = 0; i < axes.size(); ++i) point[axes[i]] = digits[i];
  return point;
}

Expr substitute(const Expr& expr, const std::map<int, Expr>& point) {
  return substitute(expr, [&](const Atom& variable) -> std::optional<Expr> {
    const auto found = variable.kind == AtomKind::Index ? point.find(variable.id) : point.end();
    return found == point.end() ? std::nullopt : std::optional(found->second);
  });
}

Scope::Scope(const Nest& nest, const Dialect& dialect, Code& code)
    : nest_(&nest),
      dialect_(&dialect),
      code_(&code),
      shortcuts_(std::make_shared<const std::vector<Shortcut>>(
          dialect.has_shortcuts() ? find_shortcuts(nest) : std::vector<Shortcut>(nest.terms.size()))),
      indices_(dialect, code),
      values_(nest.terms.size()) {}

Expr Scope::adopt_index(int id, const Expr& extent, IndexPrinter::Text variable) {
  indices_.name(id, std::move(variable));
  return Expr::index(id, extent);
}

Expr Scope::declare_index(int id, const Expr& extent, const std::string& stem, const Expr& value) {
  const DType type = index_type(extent);
  return adopt_index(id, extent, {declare(type, stem, index(value, type)), type});
}

void Scope::bind(std::span<const int> axes, const Expr& position) {
  for (const auto& [axis, value] : point_at(*nest_, axes, position)) {
    bindings_[axis] = value;
    forget(index_bit(axis));
  }
}

void Scope::forget(IndexSet axes) {
  for (std::size_t id = 0; id < values_.size(); ++id) {
    if ((nest_->terms[id].free & axes) != 0) values_[id].clear();
  }
}

Expr Scope::resolve(const Expr& expr) {
  for (const int id : ids_in(expr.indices())) {
    const TermId position = id < std::ssize(nest_->variables) ? nest_->variables[id].position : kNoTerm;
    if (position != kNoTerm) indices_.name(id, {value(position), DType::Int64});
  }
  return substitute(expr, bindings_);
}

std::string Scope::index(const Expr& expr) { return indices_.print(resolve(expr)).text; }
std::string Scope::index(const Expr& expr, DType type) { return indices_.print(resolve(expr), type); }

std::string Scope::offset(const Expr& expr) {
  return dialect_->has_narrow_offsets() ? indices_.print_wrapping(resolve(expr)) : index(expr);
}

std::string Scope::value(TermId id) {
  if (values_[id].empty()) compute(std::array{id}, 0);
  return values_[id];
}

void Scope::give(TermId id, std::string value) { values_[id] = std::move(value); }

void Scope::hoist(std::span<const TermId> roots, IndexSet axes) {
  // If the loop may not run, a tensor that it reads may be empty.
  if (nest_->extent(axes).bounds().min > 0) compute(roots, axes);
}

void Scope::compute(std::span<const TermId> roots, IndexSet unless_along) {
  std::vector<bool> known(values_.size());
  for (std::size_t id = 0; id < values_.size(); ++id) known[id] = !values_[id].empty();
  const std::vector<bool> reached = terms_in_reach(*nest_, roots, known);
  for (TermId id = 0; id < std::ssize(values_); ++id) {
    if (reached[id] && values_[id].empty() && (nest_->terms[id].free & unless_along) == 0) compute(id);
  }
}

void Scope::compute(TermId id) {
  const Term& term = nest_->terms[id];
  if (term.kind == TermKind::Search) {
    bisect(id);
  } else if (term.kind == TermKind::Segment) {
    combine_segment(id);
  } else if (term.is_loop()) {
    hoist(term.operands, term.bound);
    const Accumulator accumulator = start(id);
    loop(term.bound, [&](Scope& inside) { inside.accumulate(accumulator); });
    finish(accumulator);
  } else if (term.kind == TermKind::Literal) {
    give(id, expression(term));
  } else {
    const std::optional<std::string> shortcut = spell_shortcut((*shortcuts_)[id]);
    give(id, declare(term.dtype, fmt::format("t{}", id), shortcut ? *shortcut : expression(term)));
  }
}

/// The answer stays within `rest` points from `base`, and every thread takes the same number of steps.
void Scope::bisect(TermId id) {
  const Term& term = nest_->terms[id];
  hoist(term.operands, term.bound);
  const Expr extent = nest_->extent(term.bound);
  const DType type = index_type(extent);
  const std::string base = code_->fresh("base");
  const std::string rest = code_->fresh("rest");
  code_->line("{} = 0;", dialect_->variable(type, base));
  code_->open("for ({0} = {1} + 1; {2} > 1; {2} -= {2} / 2)", dialect_->variable(type, rest), index(extent, type),
              rest);
  Scope inside = inside_loop(term, declare(type, "probe", fmt::format("{} + {} / 2 - 1", base, rest)));
  code_->line("if ({}) {{ {} += {} / 2; }}", inside.value(term.operands.front()), base, rest);
  code_->close();
  give(id, declare(DType::Int64, fmt::format("t{}", id),
                   type == DType::Int64 ? base : dialect_->call(Op::Cast, type, DType::Int64, std::array{base})));
}

void Scope::combine_segment(TermId id) {
  const Term& term = nest_->terms[id];
  const DType type = index_type(nest_->extent(term.bound));
  const std::string begin = value(term.operands[1]);
  const std::string end = value(term.operands[2]);
  const Accumulator accumulator = start(id);
  const std::string entry = code_->fresh("entry");
  code_->open("for ({0} = {1}({2}); {3} < {1}({4}); {3}++)", dialect_->variable(type, entry), dialect_->type(type),
              begin, entry, end);
  inside_loop(term, entry).accumulate(accumulator);
  code_->close();
  finish(accumulator);
}

/// For a loop term with one axis.
Scope Scope::inside_loop(const Term& loop, const std::string& counter) const {
  const int axis = innermost(loop.bound);
  const Expr extent = nest_->extent(loop.bound);
  Scope inside = *this;
  inside.forget(loop.bound);
  inside.bindings_.erase(axis);
  inside.adopt_index(axis, extent, {counter, index_type(extent)});
  return inside;
}

/// A shortcut that reaches behind a given term cannot be taken.
std::optional<std::string> Scope::spell_shortcut(const Shortcut& shortcut) const {
  if (shortcut.spelling.empty()) return std::nullopt;
  fmt::dynamic_format_arg_store<fmt::format_context> operands;
  for (const TermId id : shortcut.operands) {
    if (values_[id].empty()) return std::nullopt;
    operands.push_back(values_[id]);
  }
  return fmt::vformat(shortcut.spelling, operands);
}

std::string Scope::expression(const Term& term) {
  switch (term.kind) {
    case TermKind::Literal: return dialect_->literal(term.dtype, term.literal);
    case TermKind::Index: return index(term.index, DType::Int64);
    case TermKind::Condition: return index(term.index) + " >= 0";
    case TermKind::Position: return clamped_position(term);
    case TermKind::Load: {
      if (std::optional<std::string> element = read_on_chip(term)) return *std::move(element);
      const std::string place = offset(term.index);
      return dialect_->load(term.tensor, term.dtype, place, term.operands.empty() ? "" : value(term.operands[0]));
    }
    case TermKind::Bin: {
      const std::string bins = value(term.operands[0]);
      const std::string place = offset(term.index);
      if (term.operands.size() == 1) return fmt::format("{}[{}]", bins, place);
      const std::string guard = value(term.operands[1]);
      return dialect_->select(guard, fmt::format("{}[{}]", bins, dialect_->select(guard, place, "0")),
                              dialect_->literal(term.dtype, 0.0));
    }
    case TermKind::Apply: {
      std::vector<std::string> operands;
      operands.reserve(term.operands.size());
      for (const TermId operand : term.operands) operands.push_back(value(operand));
      return spell(*dialect_, term.op, nest_->terms[term.operands.back()].dtype, term.dtype, operands);
    }
    default: FUSILE_UNREACHABLE();
  }
}

std::string Scope::clamped_position(const Term& term) {
  // An index that was widened from 32 bits is checked in those, with half the instructions.
  const Term& wanted = nest_->terms[term.operands[0]];
  const bool is_narrow = wanted.kind == TermKind::Apply && wanted.op == Op::Cast &&
                         nest_->terms[wanted.operands[0]].dtype == DType::Int32 &&
                         index_type(term.index) == DType::Int32 && !values_[wanted.operands[0]].empty();
  const DType type = is_narrow ? DType::Int32 : DType::Int64;
  const std::string given = value(is_narrow ? wanted.operands[0] : term.operands[0]);
  const std::string extent = declare(type, "extent", index(term.index, type));
  const std::string counted = declare(type, "counted", dialect_->select(given + " < 0", given + " + " + extent, given));
  std::string is_fault = fmt::format("{0} < 0 || {0} >= {1}", counted, extent);
  if (term.operands.size() > 1) is_fault = fmt::format("{} && ({})", value(term.operands[1]), is_fault);
  code_->open("if ({})", is_fault);
  code_->append(dialect_->report_fault(term.tensor, type, given));
  code_->close();
  const std::string clamped =
      apply(Op::Max, type, {apply(Op::Min, type, {counted, extent + " - 1"}), dialect_->literal(type, i64{0})});
  return is_narrow ? dialect_->call(Op::Cast, type, DType::Int64, std::array{clamped}) : clamped;
}

std::string Scope::declare(DType dtype, const std::string& stem, const std::string& value) const {
  std::string name = code_->fresh(stem);
  code_->line("{} = {};", dialect_->constant(dtype, name), value);
  return name;
}

std::string Scope::declare_variable(ValueType type, const std::string& stem, std::initializer_list<int> extents) const {
  std::string name = code_->fresh(stem);
  code_->line("{};", dialect_->variable_of(type, name, extents));
  return name;
}

std::string Scope::apply(Op op, DType dtype, std::initializer_list<std::string> operands) const {
  return spell(*dialect_, op, dtype, dtype, operands);
}

void Scope::keep_on_chip(int buffer, int width, std::function<std::string(std::string_view)> read,
                         std::function<std::string(std::string_view, const std::string&)> write) {
  on_chip_[buffer] = {width, std::move(read), std::move(write)};
}

std::optional<std::string> Scope::read_on_chip(const Term& load, int lane) {
  const auto found = on_chip_.find(load.tensor);
  if (found == on_chip_.end()) return std::nullopt;
  const auto& [width, read, write] = found->second;
  if (width == ValueType::kScalar) {
    const std::string place = index(load.index + lane, DType::Int32);
    if (load.operands.empty()) return read(place);
    const std::string guard = value(load.operands[0]);
    return dialect_->select(guard, read(dialect_->select(guard, place, "0")),
                            dialect_->literal(load.dtype, scalar_of(load.dtype, 0)));
  }
  FUSILE_ASSERT(load.operands.empty());
  const std::string vector = read(index(floor_div(load.index + lane, width), DType::Int32));
  return fmt::format("{}[{}]", vector, index(mod(load.index + lane, width), DType::Int32));
}

void Scope::store(const Store& store) {
  const std::string stored = value(store.value);
  if (const auto found = on_chip_.find(store.tensor); found != on_chip_.end()) {
    code_->append(found->second.write(index(store.offset, DType::Int32), stored));
    return;
  }
  code_->append(dialect_->store(store.tensor, offset(store.offset), stored));
}

void Scope::loop(IndexSet axes, const std::function<void(Scope&)>& body) const {
  Scope inside = *this;
  inside.forget(axes);
  for (const int axis : ids_in(axes)) {
    const Expr& extent = nest_->variables[axis].extent;
    const DType type = index_type(extent);
    const std::string counter = code_->fresh(fmt::format("i{}", axis));
    code_->open("for ({0} = 0; {1} < {2}; {1}++)", dialect_->variable(type, counter), counter,
                inside.index(extent, type));
    inside.bindings_.erase(axis);
    inside.adopt_index(axis, extent, {counter, type});
  }
  body(inside);
  for (int level = std::popcount(axes); level > 0; --level) code_->close();
}

Scope::Accumulator Scope::start(TermId loop_term) {
  const Term& term = nest_->terms[loop_term];
  const auto variable = [&](std::string_view stem, DType dtype, Scalar initial) {
    std::string name = code_->fresh(fmt::format("{}{}", stem, loop_term));
    code_->line("{} = {};", dialect_->variable(dtype, name), dialect_->literal(dtype, initial));
    return name;
  };
  const Reducer reducer = reducer_of(term);
  const DType dtype = nest_->terms[term.operands[0]].dtype;
  Accumulator accumulator{.term = loop_term, .value = variable(name_of(reducer), dtype, identity_of(reducer, dtype))};
  if (finds_position(reducer)) accumulator.position = variable("where", DType::Int64, highest_of(DType::Int64));
  return accumulator;
}

void Scope::accumulate(const Accumulator& accumulator) {
  const Term& term = nest_->terms[accumulator.term];
  const DType dtype = nest_->terms[term.operands[0]].dtype;
  const std::string& total = accumulator.value;
  const std::string next = value(term.operands[0]);
  const Term& addend = nest_->terms[term.operands[0]];
  const bool sums_products = term.kind == TermKind::Reduce && term.reducer == Reducer::Sum && is_float(dtype) &&
                             addend.kind == TermKind::Apply && addend.op == Op::Mul;
  const auto factors = sums_products ? spell_shortcut({"{}, {}", addend.operands}) : std::nullopt;
  if (term.kind == TermKind::Contract) {
    code_->line("{0} = {1}({2}, {3}, {0});", total, dialect_->helper("fma", dtype), next, value(term.operands[1]));
  } else if (factors) {
    code_->line("{0} = {1}({2}, {0});", total, dialect_->helper("fma", dtype), *factors);
  } else {
    merge(accumulator, next, accumulator.position.empty() ? "" : value(term.operands[1]));
  }
}

void Scope::merge(const Accumulator& accumulator, const std::string& value, const std::string& position) const {
  const Term& term = nest_->terms[accumulator.term];
  const DType dtype = nest_->terms[term.operands[0]].dtype;
  const std::string& total = accumulator.value;
  if (accumulator.position.empty()) {
    code_->line("{} = {};", total, apply(combiner_of(reducer_of(term)), dtype, {total, value}));
    return;
  }
  code_->open("if ({}({}, {}, {}, {}))", dialect_->helper(fmt::format("wins_{}", name_of(term.reducer)), dtype), value,
              position, total, accumulator.position);
  code_->line("{} = {};", total, value);
  code_->line("{} = {};", accumulator.position, position);
  code_->close();
}

void Scope::finish(const Accumulator& accumulator) {
  give(accumulator.term, accumulator.position.empty() ? accumulator.value : accumulator.position);
}

}  // namespace fusile
