#include "nest/axis_roles.h"

#include <algorithm>

#include "nest/nest_builder.h"
#include "nest/operands.h"
#include "nest/ragged.h"
#include "nest/segments.h"
#include "nest/tile_reductions.h"
#include "nest/transforms.h"

namespace fusile {
namespace {

// Without loops to place, a split that leaves a shorter innermost axis only turns one gather into a scatter.
constexpr i64 kShortestUsefulSplit = 8;

struct Split {
  int axis = -1;
  Expr outer;
  Expr inner;
};

/// In a chain, a mask for blocks of queries or keys would cut those into two axes each, along which no other mask is
/// monotonic.
std::vector<bool> loads_of_masks(const Nest& nest) {
  std::vector<bool> is_mask(nest.terms.size());
  if (nest.count(TermKind::Contract) < 2) return is_mask;
  for (const Term& term : nest.terms) {
    if (term.kind != TermKind::Apply || term.dtype != DType::Bool) continue;
    for (const TermId id : term.operands) {
      is_mask[id] = nest.terms[id].kind == TermKind::Load && !is_float(nest.terms[id].dtype);
    }
  }
  return is_mask;
}

std::optional<Split> find_split(const Nest& nest) {
  const bool has_loops = std::ranges::any_of(nest.terms, &Term::is_loop);
  IndexSet whole = nest.ragged ? nest.ragged->row.indices() : 0;
  if (nest.has_ragged_rows()) whole |= nest.ragged->group.indices();
  for (const Term& term : nest.terms) {
    if (term.kind == TermKind::Segment || term.kind == TermKind::Search) whole |= term.bound;
  }
  std::optional<Split> split;
  const auto consider = [&](const Atom& atom) {
    const Atom* dividend = !split && atom.is_division() && atom.right.indices() == 0 ? atom.left.as_atom() : nullptr;
    if (dividend == nullptr || dividend->kind != AtomKind::Index) return;
    if (nest.variables[dividend->id].position != kNoTerm || contains(whole, index_bit(dividend->id))) return;
    if (!has_loops && atom.right.bounds().max < kShortestUsefulSplit) return;
    const auto outer = exact_div(dividend->left, atom.right);
    // A divisor that may be zero would empty the axis.
    if (outer && *outer != 1 && atom.right.bounds().min > 0) split = Split{dividend->id, *outer, atom.right};
  };
  const std::vector<bool> is_mask = loads_of_masks(nest);
  for (TermId id = 0; id < std::ssize(nest.terms); ++id) {
    if (!is_mask[id]) for_each_atom(nest.terms[id].index, consider);
  }
  for (const Store& store : nest.stores) for_each_atom(store.offset, consider);
  return split;
}

Nest apply_split(const Nest& nest, const Split& split) {
  VariableMap map = VariableMap::identity(nest);
  const auto inner = static_cast<int>(map.variables.size());
  map.variables[split.axis].extent = split.outer;
  map.variables.push_back({.extent = split.inner});
  map.values[split.axis] = (Expr::index(split.axis, split.outer) * split.inner) + Expr::index(inner, split.inner);
  map.axes[split.axis] |= index_bit(inner);
  return remap(nest, map);
}

/// The axes of a product by the operands that depend on them.
struct ProductAxes {
  IndexSet batch;
  IndexSet rows;
  IndexSet columns;
};

ProductAxes axes_of_product(const Nest& nest, const Term& product) {
  const IndexSet left = nest.terms[product.operands[0]].free & ~product.bound;
  const IndexSet right = nest.terms[product.operands[1]].free & ~product.bound;
  return {.batch = left & right, .rows = left & ~right, .columns = right & ~left};
}

/// Matrices that would leave any tile almost empty: those of colours, or a large batch of small ones.
bool multiplies_tiny_matrices(const Nest& nest, const Term& product) {
  constexpr i64 kTinySide = 4;
  constexpr i64 kSmallSide = 12;
  constexpr i64 kLargeBatch = 2048;
  const auto [batch, rows, columns] = axes_of_product(nest, product);
  const auto most = [&](IndexSet side) { return nest.extent(side).bounds().max; };
  if (rows == 0) return false;
  return std::max(most(product.bound), std::min(most(rows), most(columns))) <= kTinySide ||
         (std::max(most(product.bound), most(rows)) <= kSmallSide && nest.extent(batch).bounds().min >= kLargeBatch);
}

/// In a chain, even a tiny product stays one.
bool is_plain_reduction(const Nest& nest, const Term& term, bool is_only_product) {
  return term.kind == TermKind::Contract &&
         ((!is_float(term.dtype) && !multiplies_bytes(term)) || axes_of_product(nest, term).columns == 0 ||
          (is_only_product && multiplies_tiny_matrices(nest, term)));
}

std::optional<Refusal> assign_product_roles(Nest& nest, const Target& target) {
  if (nest.count(TermKind::Contract) > target.max_contractions_per_nest) return Refusal::TooManyProducts;
  const Term& first_product = *std::ranges::find(nest.terms, TermKind::Contract, &Term::kind);
  const ProductAxes first = axes_of_product(nest, first_product);
  nest.batch = first.batch;
  nest.rows = first.rows;
  // Heads that share their keys are columns of K·Qᵀ, and a batch of the product that gives the keys' gradients.
  for (const Term& term : nest.terms) {
    if (term.kind != TermKind::Contract || nest.count(TermKind::Reduce) > 0 || !holds_loop(nest, term.operands[0]))
      continue;
    nest.batch |= axes_of_product(nest, term).batch & first.columns;
  }
  for (const Term& term : nest.terms) {
    if (term.kind != TermKind::Contract) continue;
    if (term.dtype != first_product.dtype) return Refusal::DifferentTypes;
    if (holds_loop(nest, term.operands[1])) return Refusal::ProductInRightOperand;
    const ProductAxes axes = axes_of_product(nest, term);
    if ((axes.batch | (axes.columns & nest.batch)) != nest.batch || axes.rows != nest.rows)
      return Refusal::DifferentRows;
  }
  const auto spans_rows = [&](const Term& term) { return !term.is_loop() || contains(term.free, nest.outer()); };
  if (!std::ranges::all_of(nest.terms, spans_rows) || !contains(nest.stores.front().axes, nest.outer())) {
    return find_tile_reductions(nest, target) ? std::nullopt : std::optional(Refusal::RowsAreReduced);
  }
  return place_segments(nest, target);
}

}  // namespace

bool holds_loop(const Nest& nest, TermId root) {
  if (nest.terms[root].kind == TermKind::Load && nest.dependencies(nest.terms[root]).empty()) return false;
  const std::vector<bool> needed = needed_terms(nest, std::span(&root, 1));
  for (TermId id = 0; id <= root; ++id) {
    if (needed[id] && nest.terms[id].is_loop()) return true;
  }
  return false;
}

Nest expose_structure(Nest nest, bool splits_axes) {
  nest = join_ragged_rows(std::move(nest));
  while (splits_axes && nest.variables.size() < kMaxVariables) {
    const auto split = find_split(nest);
    if (!split) break;
    nest = apply_split(nest, *split);
  }
  const bool has_one_product = nest.count(TermKind::Contract) == 1;
  // Rebuilding also drops the terms that simplification has left unused.
  return remap(nest, VariableMap::identity(nest), [&](TermId, Term& term, NestBuilder& builder) {
    if (nest.ragged || !is_plain_reduction(builder.nest(), term, has_one_product)) return;
    const TermId product = builder.apply(Op::Mul, term.dtype, term.operands);
    term = {.kind = TermKind::Reduce, .dtype = term.dtype, .operands = {product}, .bound = term.bound};
  });
}

std::optional<Refusal> assign_roles(Nest& nest, const Target& target) {
  if (nest.ragged) return assign_ragged_roles(nest, target);
  if (nest.count(TermKind::Transform) > 0) {
    const std::optional<Refusal> refusal = place_segments(nest, target);
    return refusal ? refusal : assign_transform_roles(nest, target);
  }
  if (nest.count(TermKind::Contract) > 0) return assign_product_roles(nest, target);
  nest.batch = 0;
  nest.rows = nest.stores.front().axes;
  for (const Term& term : nest.terms) {
    if (term.is_loop()) nest.rows &= term.free;
  }
  return place_segments(nest, target);
}

}  // namespace fusile
