#include "support/private_copy.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/resource.h>

#include <algorithm>
#include <atomic>
#include <cstdlib>
#include <cstring>
#include <vector>

#include "support/memory.h"
#include "support/parallel.h"
#include "support/paths.h"
#include "support/progress.h"

namespace fusile {
namespace {

namespace fs = std::filesystem;

constexpr std::size_t kFewestBytesOnDisk = std::size_t{1} << 20U;
// Writes to one file take turns, so each share of the work has a file of its own.
constexpr std::size_t kShareBytes = std::size_t{32} << 20U;
// It stays in L2 between the read and the write.
constexpr std::size_t kBufferBytes = std::size_t{256} << 10U;

void for_each_share(std::size_t size, const std::function<void(std::size_t offset, std::size_t bytes)>& job) {
  const std::size_t shares = (size + kShareBytes - 1) / kShareBytes;
  Progress progress("reading the model", static_cast<std::int64_t>(shares));
  in_parallel(shares, [&](std::size_t share) {
    job(share * kShareBytes, std::min(kShareBytes, size - (share * kShareBytes)));
    progress.advance();
  });
}

/// A copy leaves at least as much to others as it takes. A write beyond the process's limit would end it by a signal.
bool has_room(const fs::path& folder, std::size_t size) {
  std::error_code error;
  const fs::space_info space = fs::space(folder, error);
  rlimit limit{};
  return !error && space.available / 2 >= size && getrlimit(RLIMIT_FSIZE, &limit) == 0 &&
         limit.rlim_cur >= std::min(size, kShareBytes);
}

bool map_share(const fs::path& folder, std::span<std::byte> place, std::size_t offset, const FillBytes& fill,
               const SendBytes& send) {
  // Not O_TMPFILE, which the file systems of many containers lack.
  std::string name = folder / "fusile-XXXXXX";
  const Descriptor file(mkostemp(name.data(), O_CLOEXEC));
  if (!file.is_open() || unlink(name.c_str()) != 0) return false;
  std::vector<std::byte> buffer(kBufferBytes);
  std::size_t written = send(offset, place.size(), file) ? place.size() : 0;
  for (std::size_t done = written; done < place.size(); done += kBufferBytes) {
    const std::span<std::byte> part = std::span(buffer).first(std::min(kBufferBytes, place.size() - done));
    fill(offset + done, part);
    if (is_all_zeros(part)) continue;
    if (!file.write_at(done, part)) return false;
    written += part.size();
  }
  // The holes of a sparse file need no room. Between data they get it now: a full tmpfs could not give it later.
  if (written == 0) return mprotect(place.data(), place.size(), PROT_READ) == 0;
  if (posix_fallocate(file.get(), 0, static_cast<off_t>(place.size())) != 0) return false;
  return mmap(place.data(), place.size(), PROT_READ, MAP_PRIVATE | MAP_FIXED, file.get(), 0) != MAP_FAILED;
}

std::optional<SharedBytes> copy_on_disk(std::size_t size, const FillBytes& fill, const SendBytes& send) {
  // /tmp is often memory itself.
  const fs::path folder = folder_from("TMPDIR").value_or("/var/tmp");
  if (!has_room(folder, size)) return std::nullopt;
  void* address = mmap(nullptr, size, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (address == MAP_FAILED) return std::nullopt;
  const SharedBytes copy = own_mapping(address, size);
  std::atomic<bool> has_failed = false;
  for_each_share(size, [&](std::size_t offset, std::size_t bytes) {
    if (!has_failed && !map_share(folder, {static_cast<std::byte*>(address) + offset, bytes}, offset, fill, send))
      has_failed = true;
  });
  return has_failed ? std::nullopt : std::optional(copy);
}

}  // namespace

bool is_all_zeros(std::span<const std::byte> bytes) {
  return bytes.empty() ||
         (bytes[0] == std::byte{0} && std::memcmp(bytes.data(), bytes.data() + 1, bytes.size() - 1) == 0);
}

SharedBytes private_copy(std::size_t size, const FillBytes& fill, const SendBytes& send) {
  const std::optional<SharedBytes> on_disk = size >= kFewestBytesOnDisk ? copy_on_disk(size, fill, send) : std::nullopt;
  return on_disk ? *on_disk : copy_in_memory(size, fill);
}

SharedBytes copy_in_memory(std::size_t size, const FillBytes& fill) {
  const std::shared_ptr<void> memory = allocate_host(size);
  const std::span copy(static_cast<std::byte*>(memory.get()), size);
  for_each_share(size, [&](std::size_t offset, std::size_t bytes) { fill(offset, copy.subspan(offset, bytes)); });
  return {copy, memory};
}

}  // namespace fusile
