#include "nest/ragged.h"

#include <algorithm>

#include "nest/axis_roles.h"
#include "nest/nest_builder.h"

namespace fusile {
namespace {

/// Whether a tile of rows needs one matrix on the right, and the same on the left for all its columns.
bool suits_tiles(const Nest& nest, const Term& product) {
  const IndexSet columns = product.free & ~nest.outer();
  const auto is_computed = [&](TermId operand) { return holds_loop(nest, operand); };
  return columns != 0 && (nest.terms[product.operands[0]].free & columns) == 0 &&
         (nest.terms[product.operands[1]].free & nest.rows) == 0 && std::ranges::none_of(product.operands, is_computed);
}

/// With a ragged depth, the groups are an axis of the result, which a consumer may have sliced or reshaped.
bool is_axis_of_groups(const Nest& nest) {
  return std::has_single_bit(nest.batch) && nest.ragged.value().group == nest.variable(innermost(nest.batch)) &&
         (nest.batch & nest.rows) == 0;
}

}  // namespace

Nest join_ragged_rows(Nest nest) {
  if (!nest.ragged || std::popcount(nest.ragged->row.indices()) < 2) return nest;
  const std::vector<int> axes = nest.axes_flattened_by(nest.ragged->row).value();
  std::vector<Expr> extents(axes.size());
  std::ranges::transform(axes, extents.begin(), [&](int axis) { return nest.variables[axis].extent; });
  VariableMap map = VariableMap::identity(nest);
  const int row = axes.back();
  map.variables[row].extent = product(extents);
  const std::vector<Expr> point = unflatten(Expr::index(row, product(extents)), extents);
  for (std::size_t i = 0; i < axes.size(); ++i) {
    map.values[axes[i]] = point[i];
    map.axes[axes[i]] = index_bit(row);
  }
  return remap(nest, map);
}

std::optional<Refusal> assign_ragged_roles(Nest& nest, const Target& target) {
  const Ragged& ragged = nest.ragged.value();
  nest.batch = ragged.group.indices();
  if (!ragged.is_depth) nest.rows = ragged.row.indices();
  if (nest.rows == 0 || ragged.row.indices() == 0) return Refusal::RaggedRows;
  if (ragged.is_depth && (nest.count(TermKind::Contract) > 1 || !is_axis_of_groups(nest))) return Refusal::RaggedRows;
  if (nest.count(TermKind::Contract) > target.max_contractions_per_nest) return Refusal::TooManyProducts;
  const Term& first = *std::ranges::find(nest.terms, TermKind::Contract, &Term::kind);
  for (const Term& term : nest.terms) {
    if (!term.is_loop()) continue;
    if (term.kind != TermKind::Contract || !suits_tiles(nest, term)) return Refusal::RaggedRows;
    if (term.free != first.free || !contains(term.free, nest.outer())) return Refusal::DifferentRows;
    if (term.dtype != first.dtype) return Refusal::DifferentTypes;
  }
  for (Store& store : nest.stores) store.axes |= nest.terms[store.value].free & nest.batch;
  if (!contains(nest.stores.front().axes, first.free)) return Refusal::RaggedRows;
  return std::nullopt;
}

Expr most_ragged_tiles(const Nest& nest, i64 height) {
  const Expr rows = nest.extent(nest.rows);
  return min(floor_div(rows, height) + nest.extent(nest.batch), rows);
}

}  // namespace fusile
