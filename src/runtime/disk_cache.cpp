#include "runtime/disk_cache.h"

#include <fmt/core.h>
#include <unistd.h>

#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <iterator>
#include <optional>

#include "support/build_id.h"

namespace fusile {
namespace {

namespace fs = std::filesystem;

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
  return entry.starts_with(seal_of(key, content)) ? std::optional(std::move(content)) : std::nullopt;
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
  const auto path = path_of(key);
  return path ? read_entry(*path, key) : std::nullopt;
}

void store_on_disk(const Digest& key, const std::string& content) {
  if (const auto path = path_of(key)) write_entry(*path, key, content);
}

std::string cached_on_disk(const Digest& key, const std::function<std::string()>& produce) {
  if (auto content = find_on_disk(key)) return std::move(*content);
  std::string content = produce();
  store_on_disk(key, content);
  return content;
}

}  // namespace fusile
