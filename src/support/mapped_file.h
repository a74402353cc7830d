#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>

namespace fusile {

/// A file as it was when it was opened.
struct FileStamp {
  std::string path;
  std::uint64_t device = 0;
  std::uint64_t inode = 0;
  std::int64_t bytes = 0;
  std::int64_t modified_ns = 0;

  /// None if there is no such file.
  static std::optional<FileStamp> of(const std::string& path);
  static std::optional<FileStamp> of(int descriptor, const std::string& path);

  /// Whether it is this file, by any name.
  [[nodiscard]] bool is_at(const std::string& other_path) const;
  /// Whether it has been written since. Deleting the file, or renaming another over it, does not count.
  [[nodiscard]] bool has_changed() const;
};

/// Read-only bytes, and what keeps them alive.
struct SharedBytes {
  std::span<const std::byte> bytes;
  std::shared_ptr<const void> owner;
  /// Where they come from.
  std::optional<FileStamp> file;
  /// They are that file's own pages, and no copy: a write changes them, and truncation ends the process that reads
  /// them.
  bool is_mapped = false;
};

/// Takes over a read-only mapping of files.
SharedBytes own_mapping(void* address, std::size_t size);

/// If the address lies in such a mapping, its pages stop counting as this process's until they are read again. The
/// system maps many neighbours with each page that is read, so all of the mapping is released.
void release_file_pages(const void* inside);

}  // namespace fusile
