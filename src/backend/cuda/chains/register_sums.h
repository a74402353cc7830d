// What the kinds of chain share: each product's sums are the fragments in a variable of its own.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "backend/cuda/products/epilogue.h"

namespace fusile::cuda {

inline std::string sums_name(TermId product) { return "sums" + std::to_string(product); }
inline std::string left_name(TermId product) { return "left" + std::to_string(product); }

struct BlockNeeds {
  int threads = 0;
  /// For a thread's sums and fragments.
  int registers = 0;
  /// Of shared memory.
  int fixed_bytes = 0;
  int stage_bytes = 0;
};

struct Occupancy {
  /// On one multiprocessor. None, if a block with two stages does not fit.
  int blocks = 0;
  int stages = 2;
};

/// As many blocks as two stages allow, and then as many stages as cost no block.
Occupancy occupancy_of(const Target& target, const BlockNeeds& needs, int most_stages);

/// The stores of a nest, by the columns of the products that they read.
class Outlets {
 public:
  explicit Outlets(const Task& task);

  [[nodiscard]] const std::vector<int>& rows() const { return outlets_.begin()->second.epilogue.rows(); }
  /// Sums that meet in registers must agree on the order of their axes.
  [[nodiscard]] Side side_of(IndexSet axes) const;
  /// Of the runs that the product's sums are stored in.
  int choose_width(TermId product);

  /// For a warp whose first row is `warp_row`.
  void write(const Scope& scope, const Side& rows) const;

 private:
  struct Outlet {
    std::vector<TermId> products;
    Epilogue epilogue;
  };

  const Nest& nest_;
  std::map<IndexSet, Outlet> outlets_;
};

/// Declares the left operands of `products` as fragments, computed from earlier sums. Past the end of `depth` they are
/// zeros.
void write_left_fragments(Scope scope, std::span<const TermId> products, const Side& rows, const Side& depth);

}  // namespace fusile::cuda
