#include "support/input_file.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include <algorithm>
#include <array>
#include <functional>
#include <system_error>
#include <vector>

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

/// What lies of the parts in the `bytes` from `offset` on, with `to` counted from there.
std::vector<FilePart> cut_out(std::span<const FilePart> parts, std::size_t offset, std::size_t bytes) {
  std::vector<FilePart> cuts;
  auto part = std::ranges::upper_bound(parts, offset, {}, [](const FilePart& one) { return one.to + one.bytes; });
  for (; part != parts.end() && part->to < offset + bytes; ++part) {
    const std::size_t begin = std::max(part->to, offset);
    const std::size_t end = std::min(part->to + part->bytes, offset + bytes);
    cuts.push_back({part->from + (begin - part->to), begin - offset, end - begin});
  }
  return cuts;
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
  std::size_t filled = 0;
  for (const FilePart& cut : cut_out(parts, offset, bytes.size())) {
    std::ranges::fill(bytes.subspan(filled, cut.to - filled), std::byte{0});
    read_at(cut.from, bytes.subspan(cut.to, cut.bytes));
    filled = cut.to + cut.bytes;
  }
  std::ranges::fill(bytes.subspan(filled), std::byte{0});
}

bool InputFile::send(std::span<const FilePart> parts, std::size_t offset, std::size_t bytes,
                     const Descriptor& file) const {
  // The holes of a sparse file would be filled.
  if (!descriptor_.is_open() || lseek(descriptor_.get(), 0, SEEK_HOLE) != static_cast<off_t>(size_)) return false;
  // Only a hint: ext4 copies a fifth faster into room that it has given at once.
  fallocate(file.get(), 0, 0, static_cast<off_t>(bytes));
  return std::ranges::all_of(cut_out(parts, offset, bytes), [&](const FilePart& cut) {
    return file.copy_at(cut.to, descriptor_, cut.from, cut.bytes);
  });
}

SharedBytes InputFile::keep(std::span<const FilePart> parts) const {
  const std::size_t size = parts.empty() ? 0 : parts.back().to + parts.back().bytes;
  if (!descriptor_.is_open() && is_laid_out(content_.bytes, parts)) {
    return {content_.bytes.first(size), content_.owner, content_.file, content_.is_mapped};
  }
  SharedBytes copy = private_copy(size, std::bind_front(&InputFile::gather, this, parts),
                                  std::bind_front(&InputFile::send, this, parts));
  copy.file = content_.file;
  // The copy might hold some of the old file and some of the new.
  if (descriptor_.is_open() && copy.file->has_changed()) refuse_change(path_);
  return copy;
}

SharedBytes InputFile::keep_all() const { return keep(std::array{FilePart{.bytes = size_}}); }

}  // namespace fusile
