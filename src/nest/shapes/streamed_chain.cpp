#include "nest/shapes/streamed_chain.h"

#include <algorithm>

#include "nest/axis_roles.h"
#include "nest/operands.h"
#include "nest/shapes/narrow_chain.h"

namespace fusile {
namespace {

// Of each product's narrow side, and of the P·V products together, whose sums take half as many registers.
constexpr i64 kWidestStreamed = 256;
// Two stages of the smallest tile.
constexpr i64 kFewestKeysOnChip = 32;

bool fits_on_chip(const Nest& nest, const StreamedChain& chain, const Target& target) {
  i64 bytes = 0;
  i64 sums = 0;
  for (const Term& product : nest.terms) {
    if (product.kind != TermKind::Contract) continue;
    const bool is_pv = product.bound == chain.keys;
    const i64 side = nest.extent(is_pv ? product.free & ~nest.outer() : product.bound).bounds().max;
    if (product.dtype != DType::Float32 || side > kWidestStreamed) return false;
    const i64 line = round_up(static_cast<i64>(bytes_of(multiplied_type(product), side)), kChainLineBytes);
    // A tile's lines may also run along the keys.
    bytes += std::max(line * kFewestKeysOnChip, 2 * round_up(side, kFewestKeysOnChip) * kChainLineBytes);
    bytes += is_pv ? 0 : line * kChainRows;
    sums += is_pv ? side : 0;
  }
  return sums <= kWidestStreamed && (!target.holds_chain_operands || bytes <= target.local_bytes);
}

bool stores_only_pv(const Nest& nest, const StreamedChain& chain) {
  return std::ranges::all_of(nest.stores, [&](const Store& store) {
    const auto columns = common_columns(nest, nest.dependencies({.operands = {store.value}, .index = store.offset}));
    return columns && (*columns & chain.keys) == 0 && store.axes == (nest.outer() | *columns);
  });
}

}  // namespace

std::optional<StreamedChain> find_streamed_chain(const Nest& nest, const Target& target) {
  if (!target.streams_chains || nest.count(TermKind::Reduce) + nest.count(TermKind::Segment) > 0) return std::nullopt;
  StreamedChain chain;
  for (TermId id = 0; id < std::ssize(nest.terms); ++id) {
    const Term& product = nest.terms[id];
    if (product.kind != TermKind::Contract) continue;
    const bool is_pv = holds_loop(nest, product.operands[0]);
    const IndexSet keys = is_pv ? product.bound : product.free & ~nest.outer();
    if (chain.keys == 0) chain.keys = keys;
    if (keys == 0 || keys != chain.keys) return std::nullopt;
    if (is_pv && common_columns(nest, std::span(product.operands).first(1)) != keys) return std::nullopt;
    (is_pv ? chain.pv_products : chain.scores).push_back(id);
  }
  const bool fits = !chain.pv_products.empty() && fits_on_chip(nest, chain, target) && stores_only_pv(nest, chain);
  return fits && !is_narrow_chain(nest, target) ? std::optional(chain) : std::nullopt;
}

}  // namespace fusile
