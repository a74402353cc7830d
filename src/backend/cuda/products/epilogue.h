// The work that follows a product whose sums lie in registers, as device/fragments.cuh deals them out.
#pragma once

#include <functional>
#include <span>
#include <string>
#include <vector>

#include "backend/cuda/products/operand.h"
#include "backend/gpu/products/gemm_tile.h"

namespace fusile::cuda {

/// For each element.
struct EpilogueCost {
  int instructions = 0;
  /// The loads that differ from row to row, as that of a residual does.
  int streams = 0;
  /// The others, such as that of a bias, where there are streams too.
  int column_loads = 0;
  int streamed_bytes = 0;
};

/// The walk along a tile's columns that suits the stores of `work`, in pieces of up to `most` points.
Walk plan_fragment_pieces(const Nest& nest, const Side& columns, const Work& work, int most = kUnitElements);

class Epilogue {
 public:
  /// `products` are those of the GEMM, in the order in which their sums lie.
  Epilogue(const Nest& nest, const Gemm& gemm, std::span<const TermId> products);

  [[nodiscard]] EpilogueCost cost() const;

  /// Settles how many neighbouring columns a thread takes at a time, for tiles of this many, and returns that.
  int choose_width(int tile_columns, int most = kUnitElements);

  /// As device/epilogue.cuh takes them.
  struct Prefetch {
    int window = 0;
    int growth = 1;
  };
  /// Declares the type `Fetched` and the functions `fetch` and `warm`, for a thread with so many pieces to finish and
  /// registers to spare.
  Prefetch write_fetch(const Scope& scope, const Side& rows, const Side& columns, int pieces, int registers);

  /// Declares the function `finish`. `copy` says where the tile keeps the operand of its reductions.
  void write_finish(const Scope& scope, GemmTile& tile, std::string_view more_parameters, std::string copy) const;

 private:
  void write_warm(Scope scope, std::span<const TermId> loads, const Side& rows, const Side& columns) const;

  const Nest& nest_;
  Work work_;
  Walk walk_;
  bool presums_;
  /// The loads that need no product and stand in no further loop.
  std::vector<TermId> loads_;
};

}  // namespace fusile::cuda
