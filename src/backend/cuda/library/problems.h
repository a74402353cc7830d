// Recognises the products of a kernel that a library can compute as they lie in memory.
#pragma once

#include <array>
#include <optional>

#include "nest/nest.h"

namespace fusile::cuda {

/// Where an operand starts. All offsets and strides count elements.
struct Place {
  int buffer = 0;
  i64 offset = 0;
};

struct Matrix {
  Place place;
  i64 batch_stride = 0;
  i64 row_stride = 0;
  i64 column_stride = 0;
};

/// Its result is dense, as [batch][row][column].
struct Matmul {
  DType dtype = DType::Float32;
  bool allows_tf32 = false;
  i64 batch = 1;
  i64 rows = 1;
  i64 columns = 1;
  i64 depth = 1;
  Matrix left;
  Matrix right;
};

/// Dense and channels-last throughout: [image][y][x][channel] with [filter][y][x][channel] gives [image][y][x][filter].
struct Convolution {
  struct Side {
    i64 input = 1;
    i64 output = 1;
    i64 window = 1;
    i64 stride = 1;
    i64 dilation = 1;
    /// At both ends.
    i64 padding = 0;
  };

  DType dtype = DType::Float32;
  bool allows_tf32 = false;
  i64 images = 1;
  i64 channels = 1;
  i64 filters = 1;
  /// Along y and x.
  std::array<Side, 2> sides;
  Place input;
  Place weights;
};

// For both, the nest has no size symbols.
std::optional<Matmul> as_matmul(const Nest& nest, const Term& product);
std::optional<Convolution> as_convolution(const Nest& nest, const Term& product);

/// Where a dense result has the current point of `product`.
Expr result_offset(const Nest& nest, const Term& product);

}  // namespace fusile::cuda
