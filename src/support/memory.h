#pragma once

#include <cstddef>
#include <memory>

namespace fusile {

/// A cache line, and the widest vector.
inline constexpr std::size_t kAlignment = 64;

/// Aligned, uninitialised host memory; never null. Throws fusile::Error when there is not enough.
std::shared_ptr<void> allocate_host(std::size_t bytes);

}  // namespace fusile
