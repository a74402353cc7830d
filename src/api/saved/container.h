// The bytes of a saved model: a header, pieces of data, and a manifest that says what they are. docs/saving.md has the
// layout, which every later release must go on reading.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "support/hash.h"
#include "support/mapped_file.h"
#include "support/replacement_file.h"

namespace fusile::saved {

struct Piece {
  std::uint64_t offset = 0;
  std::uint64_t bytes = 0;
};

class ContainerWriter {
 public:
  explicit ContainerWriter(const std::string& path);

  Piece add(std::span<const std::byte> bytes);
  /// Only now does the file take the place of the old one.
  void finish(std::span<const std::byte> manifest);

 private:
  void append(std::span<const std::byte> bytes);
  void write_block();

  ReplacementFile file_;
  /// What follows the blocks that are written.
  std::vector<std::byte> block_;
  std::vector<Digest> digests_;
  std::uint64_t size_;
};

/// Whether it begins as one does.
bool is_container(std::span<const std::byte> bytes);

/// Checks the whole file first.
std::span<const std::byte> manifest_of(const SharedBytes& container);
SharedBytes bytes_of(const SharedBytes& container, Piece piece);

}  // namespace fusile::saved
