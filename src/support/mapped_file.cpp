#include "support/mapped_file.h"

#include <sys/mman.h>
#include <sys/stat.h>

#include <filesystem>
#include <map>
#include <system_error>

#include "support/fork.h"

namespace fusile {
namespace {

std::int64_t modified_ns_of(const struct stat& status) {
  constexpr std::int64_t kNanosecondsPerSecond = 1'000'000'000;
  return (status.st_mtim.tv_sec * kNanosecondsPerSecond) + status.st_mtim.tv_nsec;
}

FileStamp stamp_of(const struct stat& status, const std::string& path) {
  // It stays valid when the working directory or a symbolic link changes.
  std::error_code error;
  const std::filesystem::path whole = std::filesystem::canonical(path, error);
  return {error ? path : whole.string(), status.st_dev, status.st_ino, status.st_size, modified_ns_of(status)};
}

/// The sizes of the live mappings, by their addresses.
struct Mappings {
  Mutex mutex;
  std::map<std::uintptr_t, std::size_t> sizes;
};

/// Never destroyed: a model may be freed after the static objects of this library are.
Mappings& mappings() {
  static auto* const kMappings = new Mappings;
  return *kMappings;
}

}  // namespace

SharedBytes own_mapping(void* address, std::size_t size) {
  const std::shared_ptr<void> owner(address, [size](void* mapping) {
    const std::scoped_lock lock(mappings().mutex);
    mappings().sizes.erase(reinterpret_cast<std::uintptr_t>(mapping));
    munmap(mapping, size);
  });
  const std::scoped_lock lock(mappings().mutex);
  mappings().sizes[reinterpret_cast<std::uintptr_t>(address)] = size;
  return {{static_cast<const std::byte*>(address), size}, owner};
}

void release_file_pages(const void* inside) {
  const auto address = reinterpret_cast<std::uintptr_t>(inside);
  const std::scoped_lock lock(mappings().mutex);
  const auto after = mappings().sizes.upper_bound(address);
  if (after == mappings().sizes.begin()) return;
  const auto [start, size] = *std::prev(after);
  if (address - start < size) madvise(reinterpret_cast<void*>(start), size, MADV_DONTNEED);
}

std::optional<FileStamp> FileStamp::of(const std::string& path) {
  struct stat status{};
  return stat(path.c_str(), &status) == 0 ? std::optional(stamp_of(status, path)) : std::nullopt;
}

std::optional<FileStamp> FileStamp::of(int descriptor, const std::string& path) {
  struct stat status{};
  return fstat(descriptor, &status) == 0 ? std::optional(stamp_of(status, path)) : std::nullopt;
}

bool FileStamp::is_at(const std::string& other_path) const {
  const std::optional<FileStamp> other = of(other_path);
  // The number of a deleted file passes to a new one.
  return other && other->device == device && other->inode == inode &&
         (other->path == path || other->modified_ns == modified_ns);
}

bool FileStamp::has_changed() const {
  struct stat status{};
  if (stat(path.c_str(), &status) != 0 || status.st_dev != device || status.st_ino != inode) return false;
  return status.st_size != bytes || modified_ns_of(status) != modified_ns;
}

}  // namespace fusile
