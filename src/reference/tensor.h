// The interpreter's values, and the one loop that walks them.
#pragma once

#include <algorithm>
#include <span>
#include <variant>
#include <vector>

#include "fusile/array.h"
#include "support/arithmetic.h"

namespace fusile::reference {

using Extents = std::vector<i64>;

/// A row-major tensor whose elements are widened as in Scalar: floats to double, all others to int64.
struct Tensor {
  /// All zeros.
  Tensor(DType dtype, Extents shape);
  explicit Tensor(const Array& array);

  [[nodiscard]] Array to_array() const;
  /// Rounds floats to `dtype`, and wraps integers to its width.
  void round_to_type();

  template <typename T>
  [[nodiscard]] std::vector<T>& as() {
    return std::get<std::vector<T>>(elements);
  }
  template <typename T>
  [[nodiscard]] const std::vector<T>& as() const {
    return std::get<std::vector<T>>(elements);
  }

  DType dtype;
  Extents shape;
  std::variant<std::vector<i64>, std::vector<double>> elements;
};

using Operands = std::span<const Tensor* const>;

i64 count_of(std::span<const i64> shape);

/// Maps a position to the element `offset + Σ position[axis] * strides[axis]`.
struct Addressing {
  i64 offset = 0;
  std::vector<i64> strides;
};

Addressing row_major(const Extents& shape);

/// Calls `visit` with the elements that `a` and `b` address, for each position of `shape` in row-major order.
template <typename Visit>
void walk(const Extents& shape, const Addressing& a, const Addressing& b, const Visit& visit) {
  if (shape.empty()) return visit(a.offset, b.offset);
  if (std::ranges::count(shape, 0) != 0) return;
  const int last = static_cast<int>(shape.size()) - 1;
  Extents position(last, 0);
  i64 row_a = a.offset;
  i64 row_b = b.offset;
  for (int axis = 0; axis >= 0;) {
    for (i64 i = 0; i < shape[last]; ++i) visit(row_a + (i * a.strides[last]), row_b + (i * b.strides[last]));
    for (axis = last - 1; axis >= 0 && ++position[axis] == shape[axis]; --axis) {
      position[axis] = 0;
      row_a -= (shape[axis] - 1) * a.strides[axis];
      row_b -= (shape[axis] - 1) * b.strides[axis];
    }
    if (axis >= 0) {
      row_a += a.strides[axis];
      row_b += b.strides[axis];
    }
  }
}

/// A new tensor of `shape`, whose elements are those that `from` addresses in `source`.
Tensor read_strided(const Tensor& source, const Addressing& from, const Extents& shape);

/// Copies all of `source` to the elements that `to` addresses in `target`.
void write_strided(Tensor& target, const Addressing& to, const Tensor& source);

}  // namespace fusile::reference
