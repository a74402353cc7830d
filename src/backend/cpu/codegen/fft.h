// The Fourier transform of one row in scratch memory, with vectors along the row.
#pragma once

#include "backend/cpu/codegen/ir.h"

namespace fusile::cpu {

/// A forward transform of `length` points, a power of two. `bins` and `spare` each have room for one point more.
struct RowTransform {
  DType part = DType::Float32;
  i64 length = 0;
  Value bins = nullptr;
  Value spare = nullptr;

  /// Where the points go first: all the real parts, and then all the imaginary ones.
  [[nodiscard]] Value points() const;

  /// Leaves the two parts of each bin in turn in `bins`, and then those of the first bin again. For the inverse, the
  /// caller has exchanged the parts of the points, and they are changed back here.
  void emit(Ir& ir, bool inverse) const;
};

}  // namespace fusile::cpu
