#include "files.h"

#include <sys/stat.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <climits>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <memory>

#include "text.h"

namespace fusile::cli {
namespace {

struct FileCloser {
  void operator()(std::FILE* file) const { std::fclose(file); }
};
using File = std::unique_ptr<std::FILE, FileCloser>;

bool write_and_close(File file, std::string_view bytes) {
  return file && std::fwrite(bytes.data(), 1, bytes.size(), file.get()) == bytes.size() &&
         std::fflush(file.get()) == 0 && (fsync(fileno(file.get())) == 0 || errno == EINVAL) &&
         std::fclose(file.release()) == 0;
}

std::string follow_links(const std::string& path) {
  std::array<char, PATH_MAX> resolved{};
  return realpath(path.c_str(), resolved.data()) != nullptr ? resolved.data() : path;
}

bool replace_file(const std::string& path, std::string_view bytes) {
  const std::string temporary = fmt::format("{}.{}.tmp", path, getpid());
  File file(std::fopen(temporary.c_str(), "wbx"));
  if (!file) return false;
  if (write_and_close(std::move(file), bytes) && std::rename(temporary.c_str(), path.c_str()) == 0) return true;
  const int cause = errno;
  std::remove(temporary.c_str());
  errno = cause;
  return false;
}

}  // namespace

std::string read_file(const std::string& path) {
  const File file(std::fopen(path.c_str(), "rb"));
  std::string bytes;
  std::array<char, 1 << 16> block{};
  while (file && std::feof(file.get()) == 0 && std::ferror(file.get()) == 0) {
    bytes.append(block.data(), std::fread(block.data(), 1, block.size(), file.get()));
  }
  if (!file || std::ferror(file.get()) != 0) refuse("cannot read {}: {}", path, std::strerror(errno));
  return bytes;
}

void write_file(const std::string& path, std::string_view bytes) {
  struct stat status{};
  const bool is_special = stat(path.c_str(), &status) == 0 && !S_ISREG(status.st_mode);
  const bool written = is_special ? write_and_close(File(std::fopen(path.c_str(), "wb")), bytes)
                                  : replace_file(follow_links(path), bytes);
  if (!written) refuse("cannot write {}: {}", path, std::strerror(errno));
}

}  // namespace fusile::cli
