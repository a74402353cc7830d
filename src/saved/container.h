// The bytes of a saved model: a header, pieces of data, and a manifest that says what they are. docs/saving.md has the
// layout, which every later release must go on reading.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "runtime/signing.h"
#include "support/hash.h"
#include "support/mapped_file.h"
#include "support/replacement_file.h"

namespace fusile::saved {

struct Piece {
  std::uint64_t offset = 0;
  std::uint64_t bytes = 0;
};

/// It signs the file with the user's key. Where none can be kept, the file is as one from another machine.
class ContainerWriter {
 public:
  explicit ContainerWriter(const std::string& path);

  Piece add(std::span<const std::byte> bytes);
  /// Only now does the file take the place of the old one.
  void finish(std::span<const std::byte> manifest);

 private:
  void append(std::span<const std::byte> bytes);
  void align();
  void write_block();

  ReplacementFile file_;
  /// What follows the blocks that are written.
  std::vector<std::byte> block_;
  std::vector<Digest> digests_;
  std::optional<UserKey> key_;
  /// Of the blocks, as far as there is a key.
  std::vector<SecureHash> hashes_;
  std::uint64_t size_;
};

/// Whether it begins as one does.
bool is_container(std::span<const std::byte> bytes);

/// When what a file holds beside its graph may be used: machine code, packed weights, and the results of tuning.
enum class Trust : std::uint8_t {
  Never,
  IfSigned,  ///< By this build, for this user on this machine.
  Always,
};

struct Contents {
  std::span<const std::byte> manifest;
  bool is_trusted = false;
};

/// Checks the whole file first.
Contents contents_of(const SharedBytes& container, Trust trust);
SharedBytes bytes_of(const SharedBytes& container, Piece piece);

}  // namespace fusile::saved
