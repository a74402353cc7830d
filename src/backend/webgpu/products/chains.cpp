// The chains without a softmax: back-to-back narrow GEMMs, and FlashAttention's backward passes.
#include "backend/webgpu/products/chain_writer.h"
#include "nest/axis_roles.h"

namespace fusile::webgpu {
namespace {

/// Those of `results` that the left operand of `product` is made of.
Results sources_of(const Nest& nest, const Term& product, Results results) {
  const std::vector<bool> needed = terms_of(nest, reading(product.operands[0], product.dtype));
  std::erase_if(results, [&](const auto& result) { return !needed[result.first]; });
  return results;
}

}  // namespace

Part schedule_narrow_chain(const Task& task) {
  const Nest& nest = task.nest;
  Part part;
  ChainWriter writer(task, part, 0, fmt::format("A chain of {} GEMMs", nest.count(TermKind::Contract)));
  Results results;
  for (TermId id = 0; id < std::ssize(nest.terms); ++id) {
    const Term& product = nest.terms[id];
    if (product.kind != TermKind::Contract) continue;
    part.code.line("");
    if (!holds_loop(nest, product.operands[0])) {
      results[id] = writer.multiply(writer.scope(), writer.tile_of(id), id);
      continue;
    }
    const Results sources = sources_of(nest, product, results);
    const Tile tile = writer.tile_of(sources.begin()->first);
    const Sums values = evaluate_in_tile(writer.scope(), tile, product.operands[0], DType::Float32, sources);
    results[id] = writer.declare(id);
    writer.multiply_values(writer.scope(), tile, values, id, results[id]);
  }
  writer.write_stores(results);
  return part;
}

Part schedule_streamed_chain(const Task& task, const StreamedChain& chain) {
  const Nest& nest = task.nest;
  Part part;
  ChainWriter writer(task, part, chain.keys,
                     fmt::format("A streamed chain of {} products", nest.count(TermKind::Contract)));
  Results pv_products;
  for (const TermId id : chain.pv_products) pv_products[id] = writer.declare(id);
  writer.for_each_tile_of_keys(find_key_masks(nest, chain), {}, [&](Scope& scope, const Tile& tile) {
    Results scores;
    for (const TermId id : chain.scores) scores[id] = writer.multiply(scope, tile, id);
    for (const auto& [id, sums] : pv_products) {
      const Sums weights = evaluate_in_tile(scope, tile, nest.terms[id].operands[0], DType::Float32, scores);
      writer.multiply_values(scope, tile, weights, id, sums);
    }
  });
  writer.write_stores(pv_products);
  return part;
}

}  // namespace fusile::webgpu
