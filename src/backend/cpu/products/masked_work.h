// Finds the work of a block of products that a mask makes needless.
#pragma once

#include <span>
#include <vector>

#include "backend/cpu/products/product_block.h"

namespace fusile::cpu {

/// Once the live panels of each row are found, gathers those of each register tile in its first row.
void join_live_panels(const ProductBlock& block, const Product& product, Range panels);

/// For each panel, whether any result of `product` in the register tile of these rows is used.
inline const bool* live_panels(const ProductBlock& block, const Product& product, Range rows) {
  return reinterpret_cast<const bool*>(block.row_of(product.live, 1, rows.begin));
}

/// The panels of the first product outside which the mask's monotonic conditions hide every key from the whole block.
Range panels_in_reach(const ProductBlock& block, const SkippedKeys& skipped);

/// For each register tile, those of `reach` that lie between the masked ones at either end.
void find_visible_panels(const ProductBlock& block, const Product& scores, Range reach, std::vector<Range>& visible);

/// From the first to the last that any tile sees.
Range hull_of(std::span<const Range> visible);

/// Packs the keys or the values of these panels, as far as they are not `packed` yet, and notes that there.
void pack_keys(const ProductBlock& block, std::size_t number, Range panels, Range& packed);

/// Runs a softmax's `pass` over the `visible` panels. Those of a tile become all, where its hidden keys have weight.
void weigh_visible_keys(const ProductBlock& block, const NestSchedule& schedule, RoutineId pass,
                        std::span<Range> visible);

/// Narrows the depth of a job of the second product to these keys.
void keep_keys(Range keys, TileJob& job);

/// Narrows the job's depth by the whole cache lines at its ends that are zero in all of `rows`.
void trim_zeros(const ProductBlock& block, const Product& product, Range rows, TileJob& job);

}  // namespace fusile::cpu
