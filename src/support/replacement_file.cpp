#include "support/replacement_file.h"

#include <fcntl.h>
#include <linux/limits.h>
#include <sys/stat.h>
#include <sys/xattr.h>

#include <random>
#include <system_error>
#include <vector>

#include "support/error.h"
#include "support/paths.h"

namespace fusile {
namespace {

namespace fs = std::filesystem;

constexpr const char* kAccessList = "system.posix_acl_access";

/// As far as the process may and the file system can. Nobody else gains access to what `path` holds.
void copy_permissions(const std::string& path, int draft) {
  struct stat old{};
  if (stat(path.c_str(), &old) != 0) return;
  const bool has_group = fchown(draft, old.st_uid, old.st_gid) == 0 || fchown(draft, geteuid(), old.st_gid) == 0;
  std::vector<char> list(XATTR_SIZE_MAX);
  if (const ssize_t bytes = getxattr(path.c_str(), kAccessList, list.data(), list.size()); bytes > 0) {
    fsetxattr(draft, kAccessList, list.data(), bytes, 0);
  } else {
    fremovexattr(draft, kAccessList);
  }
  // Another group gets no more than everyone had.
  const mode_t for_group = has_group ? S_IRWXG : (old.st_mode & S_IRWXO) << 3U;
  fchmod(draft, old.st_mode & (S_IRWXU | for_group | S_IRWXO));
}

}  // namespace

ReplacementFile::ReplacementFile(const std::string& path) : given_path_(path), path_(link_chain(path).back()) {
  std::error_code error;
  const fs::file_status old = fs::status(path, error);
  // A link in /proc may lead to a file that has no name.
  if (fs::exists(old) && !fs::is_regular_file(fs::status(path_, error))) {
    fail("cannot write \"{}\": it is {}", path, fs::is_directory(old) ? "a directory" : "not a regular file");
  }
  const fs::path folder = fs::path(path_).parent_path();
  draft_ = folder / fmt::format("fusile-{:08x}.tmp", std::random_device()());
  const mode_t mode = fs::exists(old) ? S_IRUSR | S_IWUSR : DEFFILEMODE;
  // A file without a name leaves nothing behind if the process is killed. Naming it later takes /proc.
  if (access("/proc/self/fd", X_OK) == 0)
    file_ = Descriptor(open(folder.c_str(), O_TMPFILE | O_WRONLY | O_CLOEXEC, mode));
  if (file_.is_open()) return;
  file_ = Descriptor(open(draft_.c_str(), O_CREAT | O_EXCL | O_WRONLY | O_CLOEXEC, mode));
  require(file_.is_open());
  has_draft_name_ = true;
}

ReplacementFile::~ReplacementFile() {
  if (has_draft_name_) unlink(draft_.c_str());
}

void ReplacementFile::require(bool succeeded) const {
  if (!succeeded) fail("cannot write \"{}\": {}", given_path_, std::generic_category().message(errno));
}

// NOLINTNEXTLINE(readability-make-member-function-const): it changes the file.
void ReplacementFile::write_at(std::size_t offset, std::span<const std::byte> bytes) {
  require(file_.write_at(offset, bytes));
}

void ReplacementFile::commit() {
  require(fsync(file_.get()) == 0);
  if (!has_draft_name_) {
    const std::string unnamed = fmt::format("/proc/self/fd/{}", file_.get());
    require(linkat(AT_FDCWD, unnamed.c_str(), AT_FDCWD, draft_.c_str(), AT_SYMLINK_FOLLOW) == 0);
    has_draft_name_ = true;
  }
  copy_permissions(path_, file_.get());
  require(rename(draft_.c_str(), path_.c_str()) == 0);
  has_draft_name_ = false;
}

}  // namespace fusile
