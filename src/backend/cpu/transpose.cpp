#include "backend/cpu/transpose.h"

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
void transpose(const T* rows, i64 stride, i64 width, i64 depth, T* panel) {
  i64 step = 0;
  if constexpr (std::is_same_v<T, float>) {
    for (; step + 4 <= depth; step += 4) {
      for (i64 column = 0; column < width; column += 4) {
        transpose_quads(rows + (column * stride) + step, stride, panel + (step * width) + column, width);
      }
    }
  }
  for (; step < depth; ++step) {
    for (i64 column = 0; column < width; ++column) panel[(step * width) + column] = rows[(column * stride) + step];
  }
}

}  // namespace

void transpose_panel(DType dtype, const std::byte* rows, i64 stride, i64 width, i64 depth, std::byte* panel) {
  if (dtype == DType::Float32) {
    transpose(reinterpret_cast<const float*>(rows), stride, width, depth, reinterpret_cast<float*>(panel));
  } else {
    transpose(reinterpret_cast<const double*>(rows), stride, width, depth, reinterpret_cast<double*>(panel));
  }
}

}  // namespace fusile::cpu
