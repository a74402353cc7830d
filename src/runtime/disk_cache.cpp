#include "runtime/disk_cache.h"

#include <fcntl.h>
#include <fmt/core.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <charconv>
#include <cstdlib>
#include <cstring>
#include <filesystem>
#include <iterator>
#include <optional>
#include <utility>
#include <vector>

#include "runtime/signing.h"
#include "support/arithmetic.h"
#include "support/build_id.h"
#include "support/descriptor.h"
#include "support/error.h"
#include "support/paths.h"
#include "support/weak_cache.h"

namespace fusile {
namespace {

namespace fs = std::filesystem;

constexpr i64 kDefaultLimit = i64{1} << 30U;
// What a file takes at least.
constexpr i64 kBlockBytes = 4096;
// Listing the folder is slow, so it is done each time that about this share of the limit has been written.
constexpr i64 kTrimsPerLimit = 16;

std::optional<fs::path> cache_folder() {
  if (auto folder = folder_from("FUSILE_CACHE_DIR")) return folder;
  if (auto folder = folder_from("XDG_CACHE_HOME", "fusile")) return folder;
  return folder_from("HOME", ".cache/fusile");
}

/// Whether only this user and the superuser can have written it.
bool is_guarded(const struct stat& status) {
  return (status.st_uid == geteuid() || status.st_uid == 0) && (status.st_mode & (S_IWGRP | S_IWOTH)) == 0;
}

/// Where one entry belongs.
struct Slot {
  Digest key;
  fs::path path;
  /// Set unless the folder is guarded.
  std::optional<UserKey> signer;

  /// An entry starts with this. It covers the key too, so that a file under another's name is a miss.
  [[nodiscard]] std::string seal_of(std::string_view content) const {
    const std::string name = key.hex();
    if (!signer) return name + digest_of(content).hex();
    return name + shortened(signer->sign("cache entry", {bytes_of_text(name), bytes_of_text(content)})).hex();
  }
};

std::optional<Slot> slot_in(const fs::path& folder, const Digest& key, std::optional<UserKey> (*get_signer)()) {
  struct stat status{};
  if (stat(folder.c_str(), &status) != 0) return std::nullopt;
  const auto path_of = [&](const Digest& name) { return folder / (name.hex() + ".kernel"); };
  if (is_guarded(status)) return Slot{key, path_of(key)};
  const std::optional<UserKey> signer = get_signer();
  if (!signer) return std::nullopt;
  return Slot{key, path_of(shortened(signer->sign("cache name", {bytes_of_text(key.hex())}))), signer};
}

std::optional<std::string> read_entry(const Slot& slot) {
  const Descriptor file(open(slot.path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK | O_NOFOLLOW));
  struct stat status{};
  if (!file.is_open() || fstat(file.get(), &status) != 0 || (!slot.signer && !is_guarded(status))) return std::nullopt;
  const std::size_t seal_size = slot.seal_of("").size();
  if (std::cmp_less(status.st_size, seal_size) || status.st_size > kDefaultLimit) return std::nullopt;
  std::string entry(status.st_size, '\0');
  if (!file.read_at(0, std::as_writable_bytes(std::span(entry)))) return std::nullopt;
  std::string content = entry.substr(seal_size);
  if (!is_same_secret(bytes_of_text(entry).first(seal_size), bytes_of_text(slot.seal_of(content)))) return std::nullopt;
  futimens(file.get(), nullptr);
  return content;
}

i64 byte_limit() {
  const char* value = std::getenv("FUSILE_CACHE_BYTES");  // NOLINT(concurrency-mt-unsafe)
  if (value == nullptr || *value == '\0') return kDefaultLimit;
  i64 limit = -1;
  const char* end = value + std::strlen(value);
  if (std::from_chars(value, end, limit).ptr != end || limit < 0) {
    fail(R"(FUSILE_CACHE_BYTES is "{}", but must be a number of bytes)", value);
  }
  return limit;
}

/// An entry, or a draft of one. The folder may hold other files.
bool is_own(const std::string& name) {
  const std::size_t digits = Digest().hex().size();
  return name.find_first_not_of("0123456789abcdef") == digits && name.substr(digits).starts_with(".kernel");
}

/// It leaves room for what will be written until the next time.
void trim(const fs::path& folder, i64 limit) {
  struct Entry {
    fs::file_time_type used;
    i64 bytes;
    fs::path path;
  };
  std::vector<Entry> entries;
  std::error_code error;
  for (fs::directory_iterator next(folder, error); !error && next != fs::directory_iterator(); next.increment(error)) {
    std::error_code is_gone;
    const auto bytes = static_cast<i64>(next->file_size(is_gone));
    if (is_gone || !is_own(next->path().filename())) continue;
    entries.push_back({next->last_write_time(is_gone), round_up(bytes, kBlockBytes), next->path()});
  }
  std::ranges::sort(entries, std::greater{}, &Entry::used);
  i64 room = limit - (limit / 4);
  for (const Entry& entry : entries) {
    room -= entry.bytes;
    if (room < 0) fs::remove(entry.path, error);
  }
}

WeakCache<const std::string>& lent_entries() {
  static WeakCache<const std::string> entries;
  return entries;
}

void write_entry(const Slot& slot, const std::string& content) {
  const std::string draft = fmt::format("{}.{}.{}", slot.path.string(), getpid(), gettid());
  // O_EXCL follows no link that someone has put there.
  const mode_t mode = slot.signer ? S_IRUSR | S_IWUSR : S_IRUSR | S_IWUSR | S_IRGRP | S_IROTH;
  const Descriptor file(open(draft.c_str(), O_CREAT | O_EXCL | O_WRONLY | O_CLOEXEC, mode));
  const bool is_written = file.is_open() && file.append(bytes_of_text(slot.seal_of(content) + content));
  if (!is_written || rename(draft.c_str(), slot.path.c_str()) != 0) unlink(draft.c_str());
}

/// A new folder is guarded, whatever the umask.
void make_folder(const fs::path& folder) {
  std::error_code error;
  fs::create_directories((folder / "").parent_path().parent_path(), error);
  mkdir(folder.c_str(), ACCESSPERMS & ~(S_IWGRP | S_IWOTH));
}

}  // namespace

Digest code_key(std::string_view target_id, std::string_view text) {
  return secure_digest_of(fmt::format("{}\n{}\n{}", build_id(), target_id, text));
}

std::optional<std::string> find_on_disk(const Digest& key) {
  if (const auto lent = lent_entries().find(key)) return *lent;
  const auto folder = cache_folder();
  const auto slot = folder ? slot_in(*folder, key, UserKey::find) : std::nullopt;
  return slot ? read_entry(*slot) : std::nullopt;
}

void store_on_disk(const Digest& key, const std::string& content) {
  const auto folder = cache_folder();
  const i64 limit = byte_limit();
  if (!folder || limit == 0) return;
  make_folder(*folder);
  const auto slot = slot_in(*folder, key, UserKey::find_or_make);
  if (!slot) return;
  write_entry(*slot, content);
  // The key serves as a random number, so that processes need no common count.
  const auto draw = static_cast<i64>(key.low % static_cast<std::uint64_t>((limit / kTrimsPerLimit) + 1));
  if (draw < round_up(std::ssize(content) + 1, kBlockBytes)) trim(*folder, limit);
}

std::string cached_on_disk(const Digest& key, const std::function<std::string()>& produce) {
  if (auto content = find_on_disk(key)) return std::move(*content);
  std::string content = produce();
  store_on_disk(key, content);
  return content;
}

std::shared_ptr<const std::string> lend_entry(const Digest& key, std::string content) {
  return lent_entries().share(key, std::make_shared<const std::string>(std::move(content)));
}

}  // namespace fusile
