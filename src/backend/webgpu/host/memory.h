// The runtime names memory by addresses, which WebGPU does not have. So each buffer gets a range of numbers that are
// no addresses of the host, and that are never given out again.
#pragma once

#include <optional>

#include "backend/webgpu/host/gpu.h"
#include "runtime/backend.h"

namespace fusile::webgpu {

/// Buffers are padded to whole vectors of the widest element.
inline constexpr std::size_t kPadding = 32;

struct Place {
  Owned<BufferObject> buffer;
  std::size_t offset = 0;
  /// From the offset up to the padding.
  std::size_t bytes_left = 0;
};

/// A buffer that has no address.
Place allocate_place(const Gpu& gpu, std::size_t bytes);
Memory allocate_memory(const Gpu& gpu, std::size_t bytes);

/// Of all memory that has been freed so far.
std::size_t freed_bytes();

/// Nothing if the address lies in no living allocation.
std::optional<Place> find_place(const void* address);
/// It throws then.
Place place_of(const void* address);

}  // namespace fusile::webgpu
