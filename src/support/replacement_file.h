#pragma once

#include <cstddef>
#include <span>
#include <string>

#include "support/descriptor.h"

namespace fusile {

/// A file that takes the place of another in one step, with its owner and its permissions. Until `commit`, whatever
/// happens leaves the old one whole.
class ReplacementFile {
 public:
  /// A symbolic link is followed. Like the other functions, it throws an Error that names the path.
  explicit ReplacementFile(const std::string& path);
  ReplacementFile(const ReplacementFile&) = delete;
  ReplacementFile& operator=(const ReplacementFile&) = delete;
  ~ReplacementFile();

  void write_at(std::size_t offset, std::span<const std::byte> bytes);
  void commit();

 private:
  void require(bool succeeded) const;

  std::string given_path_;
  std::string path_;
  std::string draft_;
  Descriptor file_;
  bool has_draft_name_ = false;
};

}  // namespace fusile
