#include "support/replacement_file.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <filesystem>
#include <system_error>

#include "support/error.h"

namespace fusile {
namespace {

namespace fs = std::filesystem;

constexpr mode_t kUsualMode = 0666;

}  // namespace

ReplacementFile::ReplacementFile(const std::string& path) : given_path_(path) {
  if (path.find('\0') != std::string::npos) fail("a path cannot contain a null character");
  std::error_code error;
  const fs::path whole = fs::weakly_canonical(fs::absolute(path, error), error);
  path_ = error ? path : whole.string();
  draft_ = fmt::format("{}.{}.tmp", path_, gettid());
  if (const fs::file_status old = fs::status(path_, error); fs::exists(old) && !fs::is_regular_file(old)) {
    fail("cannot write \"{}\": it is {}", path, fs::is_directory(old) ? "a directory" : "not a regular file");
  }
  // A file without a name leaves nothing behind if the process is killed. Naming it later takes /proc.
  if (access("/proc/self/fd", X_OK) == 0) {
    descriptor_ = open(fs::path(path_).parent_path().c_str(), O_TMPFILE | O_WRONLY | O_CLOEXEC, kUsualMode);
  }
  if (descriptor_ >= 0) return;
  descriptor_ = open(draft_.c_str(), O_CREAT | O_EXCL | O_WRONLY | O_CLOEXEC, kUsualMode);
  require(descriptor_ >= 0);
  has_draft_name_ = true;
}

ReplacementFile::~ReplacementFile() {
  close(descriptor_);
  if (has_draft_name_) unlink(draft_.c_str());
}

void ReplacementFile::require(bool succeeded) const {
  if (!succeeded) fail("cannot write \"{}\": {}", given_path_, std::generic_category().message(errno));
}

// NOLINTNEXTLINE(readability-make-member-function-const): it changes the file.
void ReplacementFile::write_at(std::size_t offset, std::span<const std::byte> bytes) {
  while (!bytes.empty()) {
    const ssize_t written = pwrite(descriptor_, bytes.data(), bytes.size(), static_cast<off_t>(offset));
    if (written < 0 && errno == EINTR) continue;
    require(written > 0);
    bytes = bytes.subspan(written);
    offset += written;
  }
}

void ReplacementFile::commit() {
  if (struct stat old{}; stat(path_.c_str(), &old) == 0) fchmod(descriptor_, old.st_mode & ACCESSPERMS);
  require(fsync(descriptor_) == 0);
  if (!has_draft_name_) {
    const std::string unnamed = fmt::format("/proc/self/fd/{}", descriptor_);
    require(linkat(AT_FDCWD, unnamed.c_str(), AT_FDCWD, draft_.c_str(), AT_SYMLINK_FOLLOW) == 0);
    has_draft_name_ = true;
  }
  require(rename(draft_.c_str(), path_.c_str()) == 0);
  has_draft_name_ = false;
}

}  // namespace fusile
