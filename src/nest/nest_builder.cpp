#include "nest/nest_builder.h"

#include <algorithm>

#include "support/dtype.h"
#include "support/hash.h"

namespace fusile {
namespace {

// Alternating reshapes and transposes that do not cancel make an index grow exponentially.
constexpr i64 kMaxIndexComplexity = 4096;

// Within these bounds, index arithmetic cannot overflow, so that it means the same as the graph's wrapping kind.
constexpr i64 kLargestIndex = i64{1} << 42;

// As many as fit a small allocation, which is far quicker than a large one.
constexpr std::size_t kFirstTerms = 8;

std::uint64_t bits_in(Scalar value) {
  return std::visit([](auto number) { return std::bit_cast<std::uint64_t>(number); }, value);
}

std::uint64_t hash_of(const Term& term) {
  std::uint64_t hash = mix(mix(static_cast<std::uint64_t>(term.op), term.index.hash()), bits_in(term.literal));
  for (const TermId operand : term.operands) hash = mix(hash, operand);
  return mix(hash, term.tensor);
}

bool same_term(const Term& a, const Term& b) {
  return a.kind == b.kind && a.dtype == b.dtype && a.operands == b.operands && a.op == b.op && a.reducer == b.reducer &&
         bits_in(a.literal) == bits_in(b.literal) && a.index == b.index && a.tensor == b.tensor &&
         a.variable == b.variable && a.bound == b.bound && a.operand_dtype == b.operand_dtype && a.tf32 == b.tf32 &&
         a.inverse == b.inverse && a.packed == b.packed && a.quantized == b.quantized && a.image == b.image &&
         a.winograd_side == b.winograd_side;
}

bool is_modest(const Expr& expr) { return expr.bounds().min > -kLargestIndex && expr.bounds().max < kLargestIndex; }

bool has_modest_product(const Expr& a, const Expr& b) {
  const auto magnitude = [](const Expr& e) { return static_cast<double>(std::max(-e.bounds().min, e.bounds().max)); };
  return magnitude(a) * magnitude(b) < 0x1p60;
}

bool needs_product(const Nest& nest, std::span<const TermId> roots) {
  const std::vector<bool> needed = needed_terms(nest, roots);
  for (std::size_t id = 0; id < needed.size(); ++id) {
    if (needed[id] && nest.terms[id].kind == TermKind::Contract) return true;
  }
  return false;
}

}  // namespace

int NestBuilder::add_variable(const Expr& extent) {
  if (nest_.variables.size() >= kMaxVariables) throw NestTooLarge("a kernel would need too many loop variables");
  nest_.variables.push_back({.extent = extent});
  return static_cast<int>(nest_.variables.size()) - 1;
}

TermId NestBuilder::add(Term term) {
  if (term.index.complexity() > kMaxIndexComplexity) throw NestTooLarge("an index expression is too complex");
  if (const TermId simpler = simplified(term); simpler != kNoTerm) return simpler;

  const std::uint64_t hash = hash_of(term);
  const auto [first, last] = by_hash_.equal_range(hash);
  for (auto entry = first; entry != last; ++entry) {
    if (same_term(nest_.terms[entry->second], term)) return entry->second;
  }
  term.free = nest_.axes_of(term.index);
  for (const TermId operand : term.operands) term.free |= nest_.terms[operand].free;
  term.free &= ~term.bound;
  const auto id = static_cast<TermId>(nest_.terms.size());
  if (term.kind == TermKind::Position) nest_.variables[term.variable].position = id;
  if (nest_.terms.capacity() == 0) nest_.terms.reserve(kFirstTerms);
  nest_.terms.push_back(std::move(term));
  by_hash_.emplace(hash, id);
  return id;
}

TermId NestBuilder::literal(DType dtype, Scalar value) {
  return add({.kind = TermKind::Literal, .dtype = dtype, .literal = value});
}

TermId NestBuilder::index(const Expr& value) {
  return add({.kind = TermKind::Index, .dtype = DType::Int64, .index = value});
}

TermId NestBuilder::nonnegative(const Expr& value) {
  return add({.kind = TermKind::Condition, .dtype = DType::Bool, .index = value});
}

TermId NestBuilder::apply(Op op, DType dtype, std::vector<TermId> operands) {
  return add({.kind = TermKind::Apply, .dtype = dtype, .operands = std::move(operands), .op = op});
}

TermId NestBuilder::cast(TermId value, DType dtype) { return apply(Op::Cast, dtype, {value}); }

TermId NestBuilder::both(TermId a, TermId b) {
  if (a == kNoTerm || as_truth(a) == true) return b != kNoTerm && as_truth(b) == true ? kNoTerm : b;
  if (b == kNoTerm || as_truth(b) == true) return a;
  return apply(Op::And, DType::Bool, {a, b});
}

TermId NestBuilder::select(TermId condition, TermId if_true, TermId if_false) {
  if (condition == kNoTerm) return if_true;
  return apply(Op::Select, nest_.terms[if_true].dtype, {condition, if_true, if_false});
}

std::optional<Expr> NestBuilder::as_index(TermId id) const {
  const Term& term = nest_.terms[id];
  if (term.kind == TermKind::Index) return term.index;
  if (term.kind == TermKind::Literal && term.dtype == DType::Int64) return Expr(std::get<i64>(term.literal));
  return std::nullopt;
}

std::optional<bool> NestBuilder::as_truth(TermId id) const {
  const Term& term = nest_.terms[id];
  if (term.kind != TermKind::Literal || term.dtype != DType::Bool) return std::nullopt;
  return std::get<i64>(term.literal) != 0;
}

/// An existing or simpler term with the same value, or `kNoTerm`. It may also drop a guard that always holds.
TermId NestBuilder::simplified(Term& term) {
  switch (term.kind) {
    case TermKind::Index: return term.index.is_constant() ? literal(DType::Int64, term.index.constant_part()) : kNoTerm;
    case TermKind::Condition:
      if (provably_at_most(0, term.index)) return literal(DType::Bool, i64{1});
      return provably_at_most(term.index, -1) ? literal(DType::Bool, i64{0}) : kNoTerm;
    case TermKind::Load: {
      const auto guard = term.operands.empty() ? std::nullopt : as_truth(term.operands.front());
      if (guard == true) term.operands.clear();
      return guard == false ? literal(term.dtype, scalar_of(term.dtype, 0)) : kNoTerm;
    }
    case TermKind::Apply: return simplified_apply(term);
    case TermKind::Reduce:
    case TermKind::Contract: return simplified_loop(term);
    default: return kNoTerm;
  }
}

TermId NestBuilder::simplified_apply(const Term& term) {
  const std::vector<TermId>& operands = term.operands;
  const Term& first = nest_.terms[operands.front()];
  if (term.op == Op::Copy) return operands.front();
  if (term.op == Op::Cast) {
    if (first.dtype == term.dtype) return operands.front();
    const bool widened = first.kind == TermKind::Apply && first.op == Op::Cast && first.dtype == DType::Float32;
    if (widened && is_half(term.dtype) && nest_.terms[first.operands.front()].dtype == term.dtype) {
      return first.operands.front();
    }
    const bool converts_literal = first.kind == TermKind::Literal && is_float(first.dtype) && is_float(term.dtype);
    return converts_literal ? literal(term.dtype, round_to(term.dtype, first.literal)) : kNoTerm;
  }
  if (term.op == Op::Select) {
    if (const auto truth = as_truth(operands[0])) return operands[*truth ? 1 : 2];
    return operands[1] == operands[2] ? operands[1] : kNoTerm;
  }
  if (term.op == Op::And && term.dtype == DType::Bool) {
    for (const int side : {0, 1}) {
      if (const auto truth = as_truth(operands[side])) return operands[*truth ? 1 - side : side];
    }
  }
  if (term.op == Op::Less || term.op == Op::LessEqual) {
    if (const TermId sides = simplified_distance(term); sides != kNoTerm) return sides;
  }
  return operands.size() == 2 ? simplified_index_arithmetic(term) : kNoTerm;
}

/// A bound on a distance, as in a sliding window, becomes one on each side. Those tell which tiles a mask rules out.
TermId NestBuilder::simplified_distance(const Term& comparison) {
  for (const int side : {0, 1}) {
    const Term& distance = nest_.terms[comparison.operands[side]];
    if (distance.kind != TermKind::Apply || distance.op != Op::Abs) continue;
    const auto difference = as_index(distance.operands.front());
    const auto limit = as_index(comparison.operands[1 - side]);
    if (!difference || !limit || !is_modest(*difference) || !is_modest(*limit)) continue;
    const Expr farthest = *limit - ((comparison.op == Op::Less) == (side == 0) ? 1 : 0);
    const TermId from_below = nonnegative(farthest + *difference);
    const TermId is_near = apply(Op::And, DType::Bool, {from_below, nonnegative(farthest - *difference)});
    return side == 0 ? is_near : apply(Op::Not, DType::Bool, {is_near});
  }
  return kNoTerm;
}

/// Arithmetic on iotas joins the index expressions, where bounds can decide comparisons and spare gathers.
TermId NestBuilder::simplified_index_arithmetic(const Term& term) {
  const auto left = as_index(term.operands[0]);
  const auto right = as_index(term.operands[1]);
  if (!left || !right || !is_modest(*left) || !is_modest(*right)) return kNoTerm;
  const bool divides_naturally = left->bounds().min >= 0 && right->bounds().min > 0 && right->indices() == 0;
  switch (term.op) {
    case Op::Add: return index(*left + *right);
    case Op::Sub: return index(*left - *right);
    case Op::Mul: return has_modest_product(*left, *right) ? index(*left * *right) : kNoTerm;
    case Op::Div: return divides_naturally ? index(floor_div(*left, *right)) : kNoTerm;
    case Op::Rem: return divides_naturally ? index(mod(*left, *right)) : kNoTerm;
    case Op::Min: return index(min(*left, *right));
    case Op::Max: return index(max(*left, *right));
    case Op::Less: return nonnegative(*right - *left - 1);
    case Op::LessEqual: return nonnegative(*right - *left);
    default: return kNoTerm;
  }
}

TermId NestBuilder::simplified_loop(const Term& term) {
  if (term.bound != 0) return kNoTerm;
  return term.kind == TermKind::Contract ? apply(Op::Mul, term.dtype, term.operands) : term.operands.back();
}

VariableMap VariableMap::identity(const Nest& nest) {
  VariableMap map{.variables = nest.variables};
  for (int id = 0; id < std::ssize(nest.variables); ++id) {
    map.values.push_back(nest.variable(id));
    map.axes.push_back(index_bit(id));
  }
  return map;
}

Expr VariableMap::operator()(const Expr& expr) const {
  if (expr.indices() == 0) return expr;
  return substitute(expr, [&](const Atom& variable) -> std::optional<Expr> {
    if (variable.kind != AtomKind::Index) return std::nullopt;
    const Atom* image = values[variable.id].as_atom();
    const bool unchanged = image != nullptr && image->hash == variable.hash && image->id == variable.id;
    return unchanged ? std::nullopt : std::optional(values[variable.id]);
  });
}

IndexSet VariableMap::operator()(IndexSet set) const {
  IndexSet image = 0;
  for (const int id : ids_in(set)) image |= axes[id];
  return image;
}

std::vector<TermId> terms_of(const Nest& nest, const Store& store) {
  return nest.dependencies({.operands = {store.value}, .index = store.offset});
}

Nest remap(const Nest& nest, const VariableMap& map, const TermRewrite& rewrite) {
  NestBuilder builder;
  for (const IndexVariable& variable : map.variables) builder.add_variable(variable.extent);

  std::vector<TermId> roots;
  for (const Store& store : nest.stores) std::ranges::copy(terms_of(nest, store), std::back_inserter(roots));
  // A nest that packs an operand has left the products behind, and their bounds with them.
  const bool is_ragged = nest.ragged && needs_product(nest, roots);
  if (is_ragged) roots.insert(roots.end(), {nest.ragged->begin, nest.ragged->end});
  const std::vector<bool> needed = needed_terms(nest, roots);
  builder.nest().terms.reserve(std::ranges::count(needed, true));
  std::vector<TermId> images(nest.terms.size(), kNoTerm);
  for (TermId id = 0; id < std::ssize(nest.terms); ++id) {
    if (!needed[id]) continue;
    Term term = nest.terms[id];
    for (TermId& operand : term.operands) operand = images[operand];
    term.index = map(term.index);
    term.bound = map(term.bound);
    if (term.kind == TermKind::Position) term.variable = innermost(map.axes[term.variable]);
    if (rewrite) rewrite(id, term, builder);
    images[id] = builder.add(std::move(term));
  }

  Nest result = std::move(builder.nest());
  for (const Store& store : nest.stores) {
    result.stores.push_back({store.tensor, map(store.offset), images[store.value], map(store.axes)});
  }
  result.batch = map(nest.batch);
  result.rows = map(nest.rows);
  if (is_ragged) {
    const auto& [group, row, begin, end, is_depth] = *nest.ragged;
    result.ragged = {map(group), map(row), images[begin], images[end], is_depth};
  }
  result.scan = nest.scan;
  result.sorts = nest.sorts;
  return result;
}

}  // namespace fusile
