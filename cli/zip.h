// As much of the ZIP format (PKWARE's APPNOTE.TXT) as .npz files use: stored and deflated members, and ZIP64.
#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace fusile::cli {

struct ZipMember {
  std::string name;
  std::string contents;
};

/// Verifies every offset, size and checksum.
std::vector<ZipMember> decode_zip(std::string_view archive);

/// Stores the members without compression.
std::string encode_zip(const std::vector<ZipMember>& members);

}  // namespace fusile::cli
