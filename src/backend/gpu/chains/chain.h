// A chain: a nest whose products feed further products or reductions, or follow reductions.
//
// A block takes a tile of rows through a list of passes, each over one set of axes. A narrow set lies whole in
// registers. Any other is streamed a tile at a time, and the products along it are computed again in each pass, so none
// is ever stored. FlashAttention, its backward passes, a small MLP and a norm of a product are all such lists.
#pragma once

#include <map>
#include <vector>

#include "backend/gpu/walk.h"
#include "nest/key_masks.h"

namespace fusile {

/// The most columns of a product that a block keeps in registers.
inline constexpr int kWidestHeld = 256;

enum class Coverage : std::uint8_t {
  Whole,
  Streamed,
  /// Each block has `kWidestHeld` of the points, and repeats all that comes before them.
  Divided,
};

struct ChainAxes {
  /// The outermost first.
  std::vector<int> order;
  Coverage coverage = Coverage::Whole;
};

struct ChainPass {
  Fold fold;
  /// The products that it reads. Their columns are its axes.
  std::vector<TermId> sources;
  /// Positions in `Nest::stores`. Those of a row have no further axis, and only the last pass has any.
  std::vector<int> stores;
  std::vector<int> row_stores;
  /// Of a streamed pass that stores nothing.
  std::vector<KeyMask> masks;
  /// Whether a tile must be computed even if the masks hide all. That lets a NaN of an earlier pass through.
  bool needs_a_tile = false;
  /// For each element, about.
  int instructions = 0;

  /// Its inputs are the sources, and its outputs the operands of the results. None has a name.
  [[nodiscard]] Work work(const Nest& nest) const;
};

struct Chain {
  /// After `stream_sums`.
  Nest nest;
  /// The outermost first.
  std::vector<int> rows;
  std::map<IndexSet, ChainAxes> axes;
  std::vector<ChainPass> passes;

  [[nodiscard]] IndexSet columns_of(TermId product) const { return nest.terms[product].free & ~nest.outer(); }
  [[nodiscard]] bool is_streamed(IndexSet set) const { return axes.at(set).coverage == Coverage::Streamed; }
  /// The most points of a set that is not streamed, in one block.
  [[nodiscard]] int held_points(IndexSet set) const;
  /// The blocks that divide a row's columns.
  [[nodiscard]] Expr column_tiles() const;

  /// Whether it is one streamed fold of float32 results, and an epilogue that reads no other product. Its tiles can
  /// then be shared out, and the states merged: split-K, or flash decoding.
  [[nodiscard]] bool can_split() const;
};

/// Whether the nest has a product and a loop that no plain GEMM has room for.
bool is_chained(const Nest& nest);

/// The ways to take the nest through passes, which differ in what they stream. None if a product is needed at other
/// points than those of the pass at hand, or if it would take a loop over tiles within another.
std::vector<Chain> find_chains(const Task& task);

}  // namespace fusile
