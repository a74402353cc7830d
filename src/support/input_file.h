#pragma once

#include <cstdint>
#include <span>
#include <string>

#include "support/descriptor.h"
#include "support/mapped_file.h"

namespace fusile {

enum class FileAccess : std::uint8_t { Copy, Map };

/// Bytes of a file that are needed, and where they are to lie.
struct FilePart {
  std::size_t from = 0;
  std::size_t to = 0;
  std::size_t bytes = 0;
};

/// One of a model's files, while the model is being opened. Its functions throw an Error that names the path.
class InputFile {
 public:
  /// It must be a regular file.
  InputFile(const std::string& path, FileAccess access);
  explicit InputFile(SharedBytes content) : content_(std::move(content)), size_(content_.bytes.size()) {}

  [[nodiscard]] std::size_t size() const { return size_; }
  void read_at(std::size_t offset, std::span<std::byte> bytes) const;

  /// The parts, which are in order, with zeros between them. Unless it is mapped, the result does not depend on the
  /// file.
  [[nodiscard]] SharedBytes keep(std::span<const FilePart> parts) const;
  [[nodiscard]] SharedBytes keep_all() const;

 private:
  void require(bool succeeded) const;
  void gather(std::span<const FilePart> parts, std::size_t offset, std::span<std::byte> bytes) const;
  [[nodiscard]] bool send(std::span<const FilePart> parts, std::size_t offset, std::size_t bytes,
                          const Descriptor& file) const;

  std::string path_;
  /// Open unless `content_` has the bytes.
  Descriptor descriptor_;
  SharedBytes content_;
  std::size_t size_ = 0;
};

}  // namespace fusile
