#include "support/input_file.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include <algorithm>
#include <array>
#include <system_error>

#include "support/error.h"
#include "support/private_copy.h"

namespace fusile {
namespace {

[[noreturn]] void refuse_change(const std::string& path) {
  fail("cannot read \"{}\": it changed while it was being read", path);
}

bool is_laid_out(std::span<const std::byte> file, std::span<const FilePart> parts) {
  std::size_t end = 0;
  for (const FilePart& part : parts) {
    if (part.to != part.from || !is_all_zeros(file.subspan(end, part.from - end))) return false;
    end = part.from + part.bytes;
  }
  return true;
}

}  // namespace

InputFile::InputFile(const std::string& path, FileAccess access) : path_(path) {
  if (path.find('\0') != std::string::npos) fail("a path cannot contain a null character");
  // Before it is opened, which a pipe or a device would notice.
  struct stat status{};
  require(stat(path.c_str(), &status) == 0);
  if (!S_ISREG(status.st_mode)) {
    fail("cannot read \"{}\": it is {}", path, S_ISDIR(status.st_mode) ? "a directory" : "not a regular file");
  }
  Descriptor file(open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK));
  require(file.is_open());
  const std::optional<FileStamp> stamp = FileStamp::of(file.get(), path);
  require(stamp.has_value());
  size_ = stamp->bytes;
  if (access == FileAccess::Map && size_ > 0) {
    void* address = mmap(nullptr, size_, PROT_READ, MAP_PRIVATE, file.get(), 0);
    require(address != MAP_FAILED);
    content_ = own_mapping(address, size_);
    content_.is_mapped = true;
  } else {
    descriptor_ = std::move(file);
  }
  content_.file = stamp;
}

void InputFile::require(bool succeeded) const {
  if (succeeded) return;
  if (errno == ENODATA) refuse_change(path_);
  fail("cannot read \"{}\": {}", path_, std::generic_category().message(errno));
}

void InputFile::read_at(std::size_t offset, std::span<std::byte> bytes) const {
  if (descriptor_.is_open()) {
    require(descriptor_.read_at(offset, bytes));
  } else {
    std::ranges::copy(content_.bytes.subspan(offset, bytes.size()), bytes.begin());
  }
}

void InputFile::gather(std::span<const FilePart> parts, std::size_t offset, std::span<std::byte> bytes) const {
  auto part = std::ranges::upper_bound(parts, offset, {}, [](const FilePart& one) { return one.to + one.bytes; });
  while (!bytes.empty()) {
    const bool is_gap = offset < part->to;
    const std::size_t end = is_gap ? part->to : part->to + part->bytes;
    const std::span<std::byte> run = bytes.first(std::min(bytes.size(), end - offset));
    if (is_gap) {
      std::ranges::fill(run, std::byte{0});
    } else {
      read_at(part->from + (offset - part->to), run);
      ++part;
    }
    offset += run.size();
    bytes = bytes.subspan(run.size());
  }
}

SharedBytes InputFile::keep(std::span<const FilePart> parts) const {
  const std::size_t size = parts.empty() ? 0 : parts.back().to + parts.back().bytes;
  if (!descriptor_.is_open() && is_laid_out(content_.bytes, parts)) {
    return {content_.bytes.first(size), content_.owner, content_.file, content_.is_mapped};
  }
  SharedBytes copy = private_copy(size, [&](std::size_t at, std::span<std::byte> bytes) { gather(parts, at, bytes); });
  copy.file = content_.file;
  // The copy might hold some of the old file and some of the new.
  if (descriptor_.is_open() && copy.file->has_changed()) refuse_change(path_);
  return copy;
}

SharedBytes InputFile::keep_all() const { return keep(std::array{FilePart{.bytes = size_}}); }

}  // namespace fusile
