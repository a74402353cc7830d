#include "nest/segments.h"

#include <algorithm>
#include <cmath>

#include "nest/axis_roles.h"
#include "nest/nest_builder.h"
#include "support/dtype.h"

namespace fusile {
namespace {

// Their sums share the registers with a row's entries.
constexpr int kMostProductsOfTile = 2;
// A reduction along a row of a tile is one thread's loop, and so are the stores that need it.
constexpr i64 kLongestSerialStore = 16;

bool repeats_a_loop(const Nest& nest, const Term& loop) {
  const std::vector<bool> needed = needed_terms(nest, loop.operands);
  for (TermId id = 0; id < std::ssize(needed); ++id) {
    if (needed[id] && nest.terms[id].is_loop() && (nest.terms[id].free & loop.bound) != 0) return true;
  }
  return false;
}

bool tile_feeds_products(const Nest& nest, TermId id) {
  const Term& segment = nest.terms[id];
  if (nest.count(TermKind::Contract) > kMostProductsOfTile || nest.count(TermKind::Reduce) > 0) return false;
  if (!contains(nest.rows, segment.index.indices())) return false;
  std::vector<bool> is_product(nest.terms.size());
  for (TermId other = 0; other < std::ssize(nest.terms); ++other) {
    const Term& product = nest.terms[other];
    is_product[other] = product.kind == TermKind::Contract;
    if (!is_product[other]) continue;
    const std::vector<bool> needed = needed_terms(nest, product.operands);
    if (!is_float(product.dtype) || product.free != nest.stores.front().axes) return false;
    if (needed[id] && product.bound != (segment.free & ~nest.outer())) return false;
    for (TermId earlier = 0; earlier < other; ++earlier) {
      if (needed[earlier] && is_product[earlier]) return false;
    }
  }
  return std::ranges::all_of(nest.stores, [&](const Store& store) {
    return store.axes == nest.stores.front().axes && !needed_terms(nest, terms_of(nest, store), is_product)[id];
  });
}

bool tile_feeds_stores(const Nest& nest, const Term& segment, const Target& target) {
  const bool holds_whole_rows = nest.extent(segment.free & ~nest.rows).bounds().max <= target.segment_columns;
  const bool has_reductions = nest.count(TermKind::Reduce) > 0;
  return std::ranges::all_of(nest.stores, [&](const Store& store) {
    if (!holds_whole_rows) return !has_reductions && contains(store.axes, segment.free);
    return !has_reductions || nest.extent(store.axes & ~nest.rows).bounds().max <= kLongestSerialStore;
  });
}

bool fits_tile(const Nest& nest, TermId id, const Target& target) {
  if (nest.count(TermKind::Segment) > 1) return false;
  return nest.count(TermKind::Contract) > 0 ? tile_feeds_products(nest, id)
                                            : tile_feeds_stores(nest, nest.terms[id], target);
}

}  // namespace

std::optional<Refusal> place_segments(Nest& nest, const Target& target) {
  const bool has_products = nest.count(TermKind::Contract) > 0;
  const bool has_transforms = nest.count(TermKind::Transform) > 0;
  for (const Term& term : nest.terms) {
    if (term.kind == TermKind::Segment && !has_products) nest.rows &= term.index.indices();
  }
  for (TermId id = 0; id < std::ssize(nest.terms); ++id) {
    const Term& term = nest.terms[id];
    if (term.kind == TermKind::Search &&
        (has_products || has_transforms || nest.count(TermKind::Segment) > 0 || repeats_a_loop(nest, term))) {
      return Refusal::Sorts;
    }
    if (term.kind != TermKind::Segment) continue;
    if (std::ranges::any_of(term.operands, [&](TermId operand) { return holds_loop(nest, operand); })) {
      return Refusal::LoopInSegment;
    }
    const IndexSet rows = term.index.indices();
    if (has_transforms || !nest.axes_flattened_by(term.index) || !contains(nest.outer(), rows) ||
        (nest.terms[term.operands.front()].free & rows) != 0) {
      return Refusal::SegmentsOutOfOrder;
    }
    if (target.segment_columns > 0 && !fits_tile(nest, id, target)) return Refusal::SegmentTile;
  }
  return std::nullopt;
}

bool streams_entries(const Nest& nest, int tensor) {
  IndexSet entries = 0;
  for (const Term& term : nest.terms) entries |= term.kind == TermKind::Segment ? term.bound : 0;
  return std::ranges::any_of(nest.terms, [&](const Term& term) {
    return term.kind == TermKind::Load && term.tensor == tensor && (term.index.indices() & entries) != 0;
  });
}

double mean_trips(const Nest& nest, const Term& loop, std::span<const i64> sizes) {
  const auto points = [&](IndexSet axes) {
    return static_cast<double>(std::max<i64>(evaluate(nest.extent(axes), sizes), 1));
  };
  if (loop.kind == TermKind::Search) return std::log2(points(loop.bound)) + 1;
  return points(loop.bound) / (loop.kind == TermKind::Segment ? points(loop.index.indices()) : 1);
}

}  // namespace fusile
