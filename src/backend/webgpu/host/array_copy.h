#pragma once

#include <mutex>

#include "backend/webgpu/host/commands.h"

namespace fusile::webgpu {

/// Copies arrays to, from and within a device, whatever their offsets and lengths. Threads may share it.
class ArrayCopy {
 public:
  explicit ArrayCopy(const Gpu& gpu) : gpu_(gpu) {}

  /// As `Stream::copy`. An array with strides must be a matrix with dense rows.
  void record(Commands& commands, const Array& to, const Array& from) const;

 private:
  struct Rows {
    Place place;
    std::size_t pitch = 0;
  };

  void copy_rows(Commands& commands, const Rows& to, Rows from, std::size_t bytes, std::size_t row_bytes) const;

  const Gpu& gpu_;
  mutable std::once_flag compiled_;
  mutable Pipeline pipeline_;
};

}  // namespace fusile::webgpu
