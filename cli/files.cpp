#include "files.h"

#include <fcntl.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <cstdio>
#include <cstring>
#include <memory>

#include "support/paths.h"
#include "support/replacement_file.h"
#include "text.h"

namespace fusile::cli {
namespace {

struct FileCloser {
  void operator()(std::FILE* file) const { std::fclose(file); }
};
using File = std::unique_ptr<std::FILE, FileCloser>;

/// None for a file that is to be replaced.
std::optional<Descriptor> open_in_place(const std::string& path) {
  namespace fs = std::filesystem;
  std::error_code error;
  // Opened anew, the file behind a descriptor would be written from its start, and a socket not at all.
  for (const fs::path& name : link_chain(path)) {
    if (!fs::equivalent(name.parent_path(), "/proc/self/fd", error)) continue;
    const std::string number = name.filename();
    std::string_view digits = number;
    const std::optional<std::int64_t> descriptor = take_count(digits);
    if (descriptor && fs::exists(name, error)) return Descriptor(dup(static_cast<int>(*descriptor)));
  }
  if (!fs::is_other(fs::status(path, error))) return std::nullopt;
  return Descriptor(open(path.c_str(), O_WRONLY | O_CLOEXEC));
}

}  // namespace

std::string read_file(const std::string& path) {
  const File file(std::fopen(path.c_str(), "rb"));
  std::string bytes;
  std::array<char, 1 << 16> block{};
  while (file && std::feof(file.get()) == 0 && std::ferror(file.get()) == 0) {
    bytes.append(block.data(), std::fread(block.data(), 1, block.size(), file.get()));
  }
  if (!file || std::ferror(file.get()) != 0) fail("cannot read {}: {}", path, std::strerror(errno));
  return bytes;
}

void write_file(const std::string& path, std::string_view bytes) {
  const auto content = std::as_bytes(std::span(bytes));
  if (const std::optional<Descriptor> stream = open_in_place(path)) {
    if (!stream->is_open() || !stream->append(content)) fail("cannot write \"{}\": {}", path, std::strerror(errno));
    return;
  }
  ReplacementFile file(path);
  file.write_at(0, content);
  file.commit();
}

}  // namespace fusile::cli
