// What the chains of products share. A workgroup takes a tile of rows through all of them. Between two, values go from
// the registers to the workgroup's memory; every other operand is fetched a few steps at a time, so none has to fit.
#pragma once

#include "backend/webgpu/products/product.h"
#include "nest/key_masks.h"

namespace fusile::webgpu {

class ChainWriter {
 public:
  /// The threads along a line, and the keys of a tile.
  static constexpr int kAlong = 16;
  static constexpr int kKeys = kAlong * kQuad;

  /// `keys` are the axes that are taken a tile at a time, if any. It fills in the part, which must be empty.
  ChainWriter(const Task& task, Part& part, IndexSet keys, std::string_view title);

  Scope& scope() { return top_.scope; }
  [[nodiscard]] int lines() const { return lines_; }

  /// Of all the columns of a product.
  [[nodiscard]] Tile tile_of(TermId product) const;
  [[nodiscard]] Sums declare(TermId product) const;

  /// Of a product whose left operand holds no other.
  Sums multiply(const Scope& scope, const Tile& tile, TermId product) const;
  /// Adds to the sums of a product whose left operand has these values, in a tile along its depth.
  void multiply_values(const Scope& scope, const Tile& tile, const Sums& values, TermId product,
                       const Sums& sums) const;

  /// Calls `body` to write the loop over the tiles of keys. It skips those that the masks hide from every row. A finite
  /// mask counts only for the lines whose variable in `row_maxima` shows that they have met another key.
  void for_each_tile_of_keys(std::span<const KeyMask> masks, std::span<const std::string> row_maxima,
                             const std::function<void(Scope&, const Tile&)>& body);

  /// Each store with the products among `results` that it needs. Those of one value for each row are left out.
  void write_stores(const Results& results);

 private:
  [[nodiscard]] std::vector<int> order_of(IndexSet columns) const;
  void vote(Scope& scope, const Tile& tile, std::span<const KeyMask> masks, std::span<const std::string> row_maxima,
            const std::string& mark) const;

  const Task& task_;
  Part& part_;
  IndexSet keys_;
  i64 room_;
  int lines_;
  PartScope top_;
  Along rows_;
};

}  // namespace fusile::webgpu
