#include "backend/cpu/products/transpose.h"

#include <algorithm>
#include <cstring>
#include <type_traits>

namespace fusile::cpu {
namespace {

/// The widest vector that every supported processor has.
using Quad = float __attribute__((vector_size(16)));

void transpose_quads(const float* rows, i64 stride, float* panel, i64 width) {
  Quad a, b, c, d;  // NOLINT(readability-isolate-declaration)
  std::memcpy(&a, rows, sizeof a);
  std::memcpy(&b, rows + stride, sizeof b);
  std::memcpy(&c, rows + (2 * stride), sizeof c);
  std::memcpy(&d, rows + (3 * stride), sizeof d);
  const Quad low_ab = __builtin_shufflevector(a, b, 0, 4, 1, 5);
  const Quad low_cd = __builtin_shufflevector(c, d, 0, 4, 1, 5);
  const Quad high_ab = __builtin_shufflevector(a, b, 2, 6, 3, 7);
  const Quad high_cd = __builtin_shufflevector(c, d, 2, 6, 3, 7);
  const auto put = [&](i64 row, Quad quad) { std::memcpy(panel + (row * width), &quad, sizeof quad); };
  put(0, __builtin_shufflevector(low_ab, low_cd, 0, 1, 4, 5));
  put(1, __builtin_shufflevector(low_ab, low_cd, 2, 3, 6, 7));
  put(2, __builtin_shufflevector(high_ab, high_cd, 0, 1, 4, 5));
  put(3, __builtin_shufflevector(high_ab, high_cd, 2, 3, 6, 7));
}

template <typename T>
void transpose_elements(StridedRows rows, i64 height, i64 width, std::byte* turned, i64 stride) {
  // So many rows at a time fill whole lines of the result, and are few enough to stay in the cache at any stride.
  constexpr i64 kRowsOfStrip = 16;
  const auto* from = reinterpret_cast<const T*>(rows.first);
  auto* to = reinterpret_cast<T*>(turned);
  const i64 whole_rows = std::is_same_v<T, float> ? height / 4 * 4 : 0;
  const i64 whole_columns = width / 4 * 4;
  if constexpr (std::is_same_v<T, float>) {
    for (i64 top = 0; top < whole_rows; top += kRowsOfStrip) {
      const i64 bottom = std::min(top + kRowsOfStrip, whole_rows);
      for (i64 column = 0; column < whole_columns; column += 4) {
        for (i64 row = top; row < bottom; row += 4) {
          transpose_quads(from + (row * rows.stride) + column, rows.stride, to + (column * stride) + row, stride);
        }
      }
    }
  }
  for (i64 row = whole_columns == width ? whole_rows : 0; row < height; ++row) {
    for (i64 column = row < whole_rows ? whole_columns : 0; column < width; ++column) {
      to[(column * stride) + row] = from[(row * rows.stride) + column];
    }
  }
}

}  // namespace

void transpose(DType dtype, StridedRows rows, i64 height, i64 width, std::byte* turned, i64 stride) {
  (dtype == DType::Float32 ? transpose_elements<float> : transpose_elements<double>)(rows, height, width, turned,
                                                                                     stride);
}

}  // namespace fusile::cpu
