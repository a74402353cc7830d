#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>

namespace fusile {

/// A file as it was when it was mapped.
struct FileStamp {
  std::string path;
  std::uint64_t device = 0;
  std::uint64_t inode = 0;
  std::int64_t bytes = 0;
  std::int64_t modified_ns = 0;

  /// Throws if the file has been written since: its mapping would give other data, or end the process. Deleting the
  /// file, or renaming another over it, leaves the mapping whole.
  void require_unchanged() const;
};

/// Read-only bytes, and what keeps them alive.
struct SharedBytes {
  std::span<const std::byte> bytes;
  std::shared_ptr<const void> owner;
  std::optional<FileStamp> file;
};

/// Maps a regular file. Throws an Error that names the path.
SharedBytes map_file(const std::string& path);

/// If the address lies in a mapped file, its pages stop counting as this process's until they are read again. The
/// system maps many neighbours with each page that is read, so all of the file is released.
void release_file_pages(const void* inside);

}  // namespace fusile
