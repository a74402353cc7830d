#include "nest/shapes/narrow_chain.h"

#include <algorithm>

#include "nest/axis_roles.h"
#include "nest/operands.h"

namespace fusile {
namespace {

constexpr i64 kWidest = 128;

}  // namespace

std::optional<IndexSet> common_columns(const Nest& nest, std::span<const TermId> roots) {
  std::vector<bool> is_product(nest.terms.size());
  for (std::size_t id = 0; id < nest.terms.size(); ++id) is_product[id] = nest.terms[id].is_loop();
  const std::vector<bool> needed = needed_terms(nest, roots, is_product);
  std::vector<TermId> read(roots.begin(), roots.end());
  for (std::size_t id = 0; id < nest.terms.size(); ++id) {
    if (needed[id]) std::ranges::copy(nest.dependencies(nest.terms[id]), std::back_inserter(read));
  }
  std::erase_if(read, [&](TermId id) { return !is_product[id]; });
  const auto differs = [&](TermId id) { return nest.terms[id].free != nest.terms[read.front()].free; };
  if (read.empty() || std::ranges::any_of(read, differs)) return std::nullopt;
  return nest.terms[read.front()].free & ~nest.outer();
}

bool is_narrow_chain(const Nest& nest, const Target& target) {
  if (!target.streams_chains || nest.count(TermKind::Contract) < 2 || nest.count(TermKind::Reduce) > 0) return false;
  bool is_chained = false;
  i64 bytes = 0;
  for (const Term& product : nest.terms) {
    if (product.kind != TermKind::Contract) continue;
    const i64 depth = nest.extent(product.bound).bounds().max;
    const i64 columns = nest.extent(product.free & ~nest.outer()).bounds().max;
    if (product.dtype != DType::Float32 || std::max(depth, columns) > kWidest) return false;
    const auto element = static_cast<i64>(bytes_of(multiplied_type(product)));
    const auto padded = [line = kChainLineBytes / element](i64 side) { return (side + line - 1) / line * line; };
    bytes += padded(depth) * padded(columns) * element;
    if (!holds_loop(nest, product.operands[0])) {
      bytes += padded(depth) * 2 * kChainRows * element;
    } else if (common_columns(nest, std::span(product.operands).first(1)) == product.bound) {
      is_chained = true;
    } else {
      return false;
    }
  }
  const auto follows_products = [&](const Store& store) {
    const auto columns = common_columns(nest, nest.dependencies({.operands = {store.value}, .index = store.offset}));
    return columns && contains(store.axes, nest.outer() | *columns);
  };
  const bool fits = !target.holds_chain_operands || bytes <= target.local_bytes;
  return is_chained && fits && std::ranges::all_of(nest.stores, follows_products);
}

}  // namespace fusile
