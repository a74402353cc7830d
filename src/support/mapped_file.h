#pragma once

#include <cstddef>
#include <memory>
#include <span>
#include <string>

namespace fusile {

/// Read-only bytes, and what keeps them alive.
struct SharedBytes {
  std::span<const std::byte> bytes;
  std::shared_ptr<const void> owner;
};

/// Maps a regular file, which must not change while the mapping lives. Throws an Error that names the path.
SharedBytes map_file(const std::string& path);

}  // namespace fusile
