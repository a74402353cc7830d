#include "nest/tile_reductions.h"

#include <algorithm>
#include <bit>
#include <set>

#include "nest/nest_builder.h"
#include "nest/shapes/matvec.h"
#include "support/dtype.h"
#include "target/tile_chunk.h"

namespace fusile {
namespace {

/// By term: whether it is of this kind, or needs one that is.
std::vector<bool> terms_following(const Nest& nest, TermKind kind) {
  std::vector<bool> follows(nest.terms.size());
  for (TermId id = 0; id < std::ssize(follows); ++id) {
    const Term& term = nest.terms[id];
    follows[id] =
        term.kind == kind || std::ranges::any_of(nest.dependencies(term), [&](TermId other) { return follows[other]; });
  }
  return follows;
}

/// The last term that lies on every path from the products to `pending`, before any reduction or widening.
TermId last_dominator(const Nest& nest, std::set<TermId> pending, const std::vector<bool>& follows_product,
                      const std::vector<bool>& follows_reduction) {
  while (!pending.empty()) {
    const TermId id = pending.extract(std::prev(pending.end())).value();
    const Term& term = nest.terms[id];
    const bool widens =
        term.kind == TermKind::Apply && term.op == Op::Cast && is_half(nest.terms[term.operands[0]].dtype);
    const bool is_storable = is_float(term.dtype) && bits_of(term.dtype) <= 32;
    if (pending.empty() && !follows_reduction[id] && !widens && is_storable) return id;
    if (term.kind == TermKind::Contract) break;
    for (const TermId other : nest.dependencies(term)) {
      if (follows_product[other]) pending.insert(other);
    }
  }
  return kNoTerm;
}

bool is_chunk_of_tile(const Nest& nest, IndexSet axes, IndexSet columns, const Target& target) {
  const std::optional<i64> length = nest.extent(axes).as_constant();
  // Whole rows of a product are for a chain to reduce.
  const bool is_part_of_side = contains(nest.rows, axes) || (contains(columns, axes) && axes != columns);
  return is_part_of_side && length && std::has_single_bit(static_cast<std::uint64_t>(*length)) &&
         *length >= kShortestTileChunk && *length <= longest_tile_chunk(target);
}

}  // namespace

std::optional<TileReductions> find_tile_reductions(const Nest& nest, const Target& target) {
  const auto product = std::ranges::find(nest.terms, TermKind::Contract, &Term::kind);
  const auto first = std::ranges::find(nest.terms, TermKind::Reduce, &Term::kind);
  if (product == nest.terms.end() || first == nest.terms.end() || bits_of(product->dtype) > 32 || nest.ragged ||
      !is_chunk_of_tile(nest, first->bound, product->free & ~nest.outer(), target) || is_matvec(nest, target)) {
    return std::nullopt;
  }
  const std::vector<bool> follows_product = terms_following(nest, TermKind::Contract);
  const std::vector<bool> follows_reduction = terms_following(nest, TermKind::Reduce);
  const IndexSet kept = product->free & ~first->bound;
  std::set<TermId> reductions;
  for (TermId id = 0; id < std::ssize(nest.terms); ++id) {
    const Term& term = nest.terms[id];
    if (term.kind == TermKind::Reduce && term.bound == first->bound && term.free == kept && follows_product[id]) {
      reductions.insert(id);
    } else if (term.is_loop()) {
      const auto needs_loop = [&](TermId operand) { return follows_product[operand] || follows_reduction[operand]; };
      if (term.kind != TermKind::Contract || term.free != product->free ||
          std::ranges::any_of(term.operands, needs_loop))
        return std::nullopt;
    }
  }

  TileReductions found{first->bound, last_dominator(nest, reductions, follows_product, follows_reduction)};
  const auto is_plain_sum = [&](TermId id) {
    const Term& term = nest.terms[id];
    return term.reducer == Reducer::Sum && term.dtype == DType::Float32 && !follows_reduction[term.operands[0]];
  };
  if (contains(nest.rows, found.axes) && std::ranges::all_of(reductions, is_plain_sum)) {
    found.column_sums.assign(reductions.begin(), reductions.end());
  }
  for (int position = 0; position < std::ssize(nest.stores); ++position) {
    const Store& store = nest.stores[position];
    const bool reduces = std::ranges::any_of(terms_of(nest, store), [&](TermId id) { return follows_reduction[id]; });
    if (reduces ? store.axes != kept : !contains(store.axes, product->free)) return std::nullopt;
    if (reduces) found.stores.push_back(position);
  }
  return found.operand != kNoTerm ? std::optional(std::move(found)) : std::nullopt;
}

}  // namespace fusile
