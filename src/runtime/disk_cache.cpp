#include "runtime/disk_cache.h"

#include <fmt/core.h>
#include <unistd.h>

#include <algorithm>
#include <charconv>
#include <cstdlib>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <iterator>
#include <optional>
#include <vector>

#include "support/arithmetic.h"
#include "support/build_id.h"
#include "support/error.h"
#include "support/weak_cache.h"

namespace fusile {
namespace {

namespace fs = std::filesystem;

constexpr i64 kDefaultLimit = i64{1} << 30U;
// What a file takes at least.
constexpr i64 kBlockBytes = 4096;
// Listing the folder is slow, so it is done each time that about this share of the limit has been written.
constexpr i64 kTrimsPerLimit = 16;

std::optional<fs::path> folder_from(const char* variable, const char* below) {
  const char* value = std::getenv(variable);  // NOLINT(concurrency-mt-unsafe)
  return value != nullptr && *value != '\0' ? std::optional(fs::path(value) / below) : std::nullopt;
}

std::optional<fs::path> cache_folder() {
  if (auto folder = folder_from("FUSILE_CACHE_DIR", "")) return folder;
  if (auto folder = folder_from("XDG_CACHE_HOME", "fusile")) return folder;
  return folder_from("HOME", ".cache/fusile");
}

std::optional<fs::path> path_of(const Digest& key) {
  const auto folder = cache_folder();
  return folder ? std::optional(*folder / (key.hex() + ".kernel")) : std::nullopt;
}

/// An entry starts with this. It covers the key too, so that a file under another's name is a miss.
std::string seal_of(const Digest& key, std::string_view content) { return key.hex() + digest_of(content).hex(); }

std::optional<std::string> read_entry(const fs::path& path, const Digest& key) {
  std::error_code error;
  const auto size = fs::file_size(path, error);
  const std::size_t seal_size = seal_of(key, "").size();
  if (error || size < seal_size) return std::nullopt;
  std::string entry(size, '\0');
  if (!std::ifstream(path, std::ios::binary).read(entry.data(), std::ssize(entry))) return std::nullopt;
  std::string content = entry.substr(seal_size);
  if (!entry.starts_with(seal_of(key, content))) return std::nullopt;
  fs::last_write_time(path, fs::file_time_type::clock::now(), error);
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

void write_entry(const fs::path& path, const Digest& key, const std::string& content) {
  std::error_code error;
  fs::create_directories(path.parent_path(), error);
  const fs::path draft = fmt::format("{}.{}.{}", path.string(), getpid(), gettid());
  std::ofstream file(draft, std::ios::binary);
  file << seal_of(key, content) << content;
  file.close();
  if (file) fs::rename(draft, path, error);
  if (!file || error) fs::remove(draft, error);
}

}  // namespace

Digest code_key(std::string_view target_id, std::string_view text) {
  return digest_of(fmt::format("{}\n{}\n{}", build_id(), target_id, text));
}

std::optional<std::string> find_on_disk(const Digest& key) {
  if (const auto lent = lent_entries().find(key)) return *lent;
  const auto path = path_of(key);
  return path ? read_entry(*path, key) : std::nullopt;
}

void store_on_disk(const Digest& key, const std::string& content) {
  const auto path = path_of(key);
  const i64 limit = byte_limit();
  if (!path || limit == 0) return;
  write_entry(*path, key, content);
  // The key serves as a random number, so that processes need no common count.
  const auto draw = static_cast<i64>(key.low % static_cast<std::uint64_t>((limit / kTrimsPerLimit) + 1));
  if (draw < round_up(std::ssize(content) + 1, kBlockBytes)) trim(path->parent_path(), limit);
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
