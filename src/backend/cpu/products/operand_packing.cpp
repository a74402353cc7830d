#include "backend/cpu/products/operand_packing.h"

#include <cstring>

#include "backend/cpu/products/transpose.h"

namespace fusile::cpu {

void pack_right(const ProductBlock& block, std::size_t number, Range steps) {
  const Product& product = block.product(number);
  if (product.pack == kNone) return;
  const Range panels = block.panels_of(number);
  block.aim(product.panels, element_bytes(product), panels.begin, steps.begin * host().panel_bytes());
  pack_part_of_right(block, number, steps, panels);
}

void pack_part_of_right(const ProductBlock& block, std::size_t number, Range steps, Range panels) {
  const Product& product = block.product(number);
  const ProductBlocking& blocked = block.blocking().products[number];
  const i64 element = element_bytes(product);
  if (product.transposed == kNone) {
    block.call(product.pack, steps, block.columns_of(number, panels));
    return;
  }
  const i64 vectors = host().panel_width(DType::Float32);
  const Range filled{steps.begin / vectors * vectors, std::min(round_up(steps.end, vectors), blocked.depth())};
  const i64 stride = block.blocking().tiles[product.transposed].stride;
  const i64 width = host().panel_bytes() / element;
  std::byte* const turned = block.start_of(product.transposed);
  for (i64 panel = panels.begin; panel < panels.end; ++panel) {
    const Range columns = block.columns_of(number, {panel, panel + 1});
    const i64 used = columns.end - columns.begin;
    block.aim(product.transposed, element, columns.begin, filled.begin * element);
    block.call(product.pack, columns, filled);
    // Stale bits in the unused columns could be denormal numbers, which are slow.
    std::memset(turned + (used * stride * element), 0, (width - used) * stride * element);
    transpose(product.dtype, {turned + ((steps.begin - filled.begin) * element), stride}, width,
              steps.end - steps.begin,
              block.row_of(product.panels, element, panel) + (steps.begin * host().panel_bytes()), width);
  }
}

void pack_left(const ProductBlock& block, std::size_t number, const Piece& piece) {
  const Product& product = block.product(number);
  const ProductBlocking& blocked = block.blocking().products[number];
  const i64 element = element_bytes(product);
  const i64 height = block.rows().end - block.rows().begin;
  const auto [offset, stride] = blocked.dense_rows.value();
  auto* const dense = reinterpret_cast<std::byte**>(block.scratch() + blocked.dense_runs_offset);
  for (i64 row = 0; row < height; ++row) dense[row] = block.scratch() + offset + (row * stride * element);

  const auto* runs = reinterpret_cast<const std::byte* const*>(block.start_of(product.runs));
  for (i64 tap = piece.taps.begin; tap < piece.taps.end; ++tap) {
    const auto run_of = [&](i64 row) { return runs[(row * blocked.taps) + tap]; };
    // Rows that lie side by side are turned together.
    for (i64 first = 0, end = 1; first < height; first = end++) {
      while (end < height && run_of(end) == run_of(end - 1) + element) ++end;
      transpose(product.dtype, {run_of(first) + (piece.run.begin * blocked.run_step), blocked.run_step / element},
                piece.run.size(), end - first, dense[first] + ((tap - piece.taps.begin) * piece.run.size() * element),
                stride);
    }
  }
}

}  // namespace fusile::cpu
