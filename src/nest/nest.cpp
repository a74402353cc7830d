#include "nest/nest.h"

#include <algorithm>

namespace fusile {

bool Nest::has_stage(StageKind kind) const { return std::ranges::count(stages, kind, &Stage::kind) > 0; }

std::vector<int> ids_in(IndexSet set) {
  std::vector<int> ids;
  ids.reserve(std::popcount(set));
  for (; set != 0; set &= set - 1) ids.push_back(std::countr_zero(set));
  return ids;
}

Expr Nest::rows_per_batch() const { return has_ragged_rows() ? ceil_div(extent(rows), extent(batch)) : extent(rows); }

Expr Nest::depth_per_batch(const Term& product) const {
  return has_ragged_depth() ? ceil_div(extent(product.bound), extent(batch)) : extent(product.bound);
}

Expr Nest::extent(IndexSet axes) const {
  if (ragged && (axes & (ragged->is_depth ? ragged->row.indices() : rows)) != 0) axes &= ~batch;
  Expr points = 1;
  for (; axes != 0; axes &= axes - 1) points = points * variables[std::countr_zero(axes)].extent;
  return points;
}

Expr Nest::flat_index(IndexSet axes) const {
  Expr position = 0;
  for (const int axis : ids_in(axes)) position = (position * variables[axis].extent) + variable(axis);
  return position;
}

IndexSet Nest::axes_of(const Expr& expr) const {
  IndexSet axes = 0;
  for (IndexSet rest = expr.indices(); rest != 0; rest &= rest - 1) {
    const int id = std::countr_zero(rest);
    const TermId position = variables[id].position;
    axes |= position == kNoTerm ? index_bit(id) : terms[position].free;
  }
  return axes;
}

std::optional<std::vector<int>> Nest::axes_flattened_by(const Expr& offset) const {
  if (axes_of(offset) != offset.indices()) return std::nullopt;
  std::vector<int> axes;
  std::vector<int> rest = ids_in(offset.indices());
  Expr flat = 0;
  for (Expr inner = 1; !rest.empty();) {
    const auto next = std::ranges::find_if(rest, [&](int axis) { return stride_along(offset, axis) == inner; });
    if (next == rest.end()) return std::nullopt;
    flat = flat + (variable(*next) * inner);
    inner = inner * variables[*next].extent;
    axes.insert(axes.begin(), *next);
    rest.erase(next);
  }
  return flat == offset ? std::optional(axes) : std::nullopt;
}

std::vector<TermId> Nest::dependencies(const Term& term) const {
  std::vector<TermId> ids = term.operands;
  for (IndexSet rest = term.index.indices(); rest != 0; rest &= rest - 1) {
    const TermId position = variables[std::countr_zero(rest)].position;
    if (position != kNoTerm) ids.push_back(position);
  }
  return ids;
}

std::optional<Expr> Nest::stride(const Expr& offset, int axis) const {
  for (IndexSet rest = offset.indices(); rest != 0; rest &= rest - 1) {
    const TermId position = variables[std::countr_zero(rest)].position;
    if (position != kNoTerm && contains(terms[position].free, index_bit(axis))) return std::nullopt;
  }
  return stride_along(offset, axis);
}

int Nest::count(TermKind kind) const { return static_cast<int>(std::ranges::count(terms, kind, &Term::kind)); }

std::vector<Expr> unflatten(const Expr& position, std::span<const Expr> extents) {
  std::vector<Expr> index(extents.size());
  Expr inner = 1;
  for (std::size_t axis = extents.size(); axis-- > 0;) {
    const Expr digits = floor_div(position, inner);
    index[axis] = axis == 0 ? digits : mod(digits, extents[axis]);
    inner = inner * extents[axis];
  }
  return index;
}

Expr flatten(std::span<const Expr> index, std::span<const Expr> extents) {
  Expr position = 0;
  for (std::size_t axis = 0; axis < index.size(); ++axis) position = (position * extents[axis]) + index[axis];
  return position;
}

std::vector<bool> needed_terms(const Nest& nest, std::span<const TermId> roots, const std::vector<bool>& given) {
  std::vector<bool> needed(nest.terms.size());
  const auto need = [&](TermId id) {
    if (given.empty() || !given[id]) needed[id] = true;
  };
  std::ranges::for_each(roots, need);
  for (std::size_t id = nest.terms.size(); id-- > 0;) {
    if (!needed[id]) continue;
    std::ranges::for_each(nest.terms[id].operands, need);
    if (nest.terms[id].index.indices() != 0) std::ranges::for_each(nest.dependencies(nest.terms[id]), need);
  }
  return needed;
}

}  // namespace fusile
