#include "support/mapped_file.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <filesystem>
#include <map>
#include <system_error>

#include "support/error.h"
#include "support/fork.h"

namespace fusile {
namespace {

std::int64_t modified_ns_of(const struct stat& status) {
  constexpr std::int64_t kNanosecondsPerSecond = 1'000'000'000;
  return (status.st_mtim.tv_sec * kNanosecondsPerSecond) + status.st_mtim.tv_nsec;
}

/// Stays valid when the working directory or a symbolic link changes.
std::string resolved(const std::string& path) {
  std::error_code error;
  const std::filesystem::path whole = std::filesystem::canonical(path, error);
  return error ? path : whole.string();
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

std::shared_ptr<void> own_mapping(void* address, std::size_t size) {
  std::shared_ptr<void> owner(address, [size](void* mapping) {
    const std::scoped_lock lock(mappings().mutex);
    mappings().sizes.erase(reinterpret_cast<std::uintptr_t>(mapping));
    munmap(mapping, size);
  });
  const std::scoped_lock lock(mappings().mutex);
  mappings().sizes[reinterpret_cast<std::uintptr_t>(address)] = size;
  return owner;
}

}  // namespace

void release_file_pages(const void* inside) {
  const auto address = reinterpret_cast<std::uintptr_t>(inside);
  const std::scoped_lock lock(mappings().mutex);
  const auto after = mappings().sizes.upper_bound(address);
  if (after == mappings().sizes.begin()) return;
  const auto [start, size] = *std::prev(after);
  if (address - start < size) madvise(reinterpret_cast<void*>(start), size, MADV_DONTNEED);
}

void FileStamp::require_unchanged() const {
  struct stat status{};
  if (stat(path.c_str(), &status) != 0 || status.st_dev != device || status.st_ino != inode) return;
  if (status.st_size != bytes || modified_ns_of(status) != modified_ns) {
    fail("\"{}\" has changed since the model was loaded from it; load the model again", path);
  }
}

SharedBytes map_file(const std::string& path) {
  if (path.find('\0') != std::string::npos) fail("a path cannot contain a null character");
  const auto refuse = [&] { fail("cannot read \"{}\": {}", path, std::generic_category().message(errno)); };
  // Without O_NONBLOCK, opening a pipe would wait for a writer.
  int descriptor = open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK);
  if (descriptor < 0) refuse();
  const std::unique_ptr<int, void (*)(const int*)> closer(&descriptor, [](const int* open) { close(*open); });

  struct stat status{};
  if (fstat(descriptor, &status) != 0) refuse();
  if (!S_ISREG(status.st_mode)) {
    fail("cannot read \"{}\": it is {}", path, S_ISDIR(status.st_mode) ? "a directory" : "not a regular file");
  }
  const auto size = static_cast<std::size_t>(status.st_size);
  if (size == 0) return {};
  void* address = mmap(nullptr, size, PROT_READ, MAP_PRIVATE, descriptor, 0);
  if (address == MAP_FAILED) refuse();
  return {.bytes = {static_cast<const std::byte*>(address), size},
          .owner = own_mapping(address, size),
          .file = FileStamp{resolved(path), status.st_dev, status.st_ino, status.st_size, modified_ns_of(status)}};
}

}  // namespace fusile
