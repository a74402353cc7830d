#include "support/paths.h"

#include <cstdlib>
#include <system_error>

#include "support/error.h"

namespace fusile {
namespace {

namespace fs = std::filesystem;

// Linux gives up there too.
constexpr std::size_t kMostLinks = 40;

}  // namespace

std::optional<fs::path> folder_from(const char* variable, const fs::path& below) {
  const char* value = std::getenv(variable);  // NOLINT(concurrency-mt-unsafe)
  if (value == nullptr || *value == '\0') return std::nullopt;
  return below.empty() ? fs::path(value) : fs::path(value) / below;
}

std::vector<fs::path> link_chain(const std::string& path) {
  if (path.find('\0') != std::string::npos) fail("a path cannot contain a null character");
  std::vector<fs::path> chain;
  std::error_code error;
  for (fs::path next = fs::absolute(path, error); chain.size() <= kMostLinks;) {
    const fs::path folder = fs::canonical(next.parent_path(), error);
    chain.push_back(error ? next : folder / next.filename());
    next = folder / fs::read_symlink(chain.back(), error);
    if (error) return chain;
  }
  fail("\"{}\" leads through too many symbolic links", path);
}

}  // namespace fusile
