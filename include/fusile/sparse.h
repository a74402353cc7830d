// Sparse matrices for the graph builder.
#pragma once

#include "fusile/graph.h"

namespace fusile {

/// How the entries of a row are combined. A row without entries gives 0.
enum class Aggregation : std::uint8_t { Sum, Mean, Max, Min };

/// Its parts are vectors, each an input, a constant or computed. Entries may repeat, and one outside the shape makes
/// the run fail.
class FUSILE_API SparseMatrix {
 public:
  /// Row `i` has the entries from `offsets[i]` up to `offsets[i + 1]`.
  static SparseMatrix csr(const Value& offsets, const Value& columns, const Value& values, const Size& height,
                          const Size& width);
  /// The entries may come in any order. They are sorted at load if `rows` is constant, and else in each run.
  static SparseMatrix coo(const Value& rows, const Value& columns, const Value& values, const Size& height,
                          const Size& width);

  [[nodiscard]] std::vector<Size> shape() const { return {height_, width_}; }

  /// `dense` is a vector, a matrix or a stack of matrices. Each entry scales its row of that.
  [[nodiscard]] Value matmul(const Value& dense, Aggregation aggregation = Aggregation::Sum) const;

 private:
  SparseMatrix(bool is_compressed, Value rows, Value columns, Value values, Size height, Size width);

  bool is_compressed_;
  Value rows_;
  Value columns_;
  Value values_;
  Size height_;
  Size width_;
};

inline Value matmul(const SparseMatrix& a, const Value& b) { return a.matmul(b); }

}  // namespace fusile
