// Little-endian fields of binary files.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "text.h"

namespace fusile::cli {

/// Reads forwards, and refuses to pass the end.
class ByteReader {
 public:
  explicit ByteReader(std::string_view bytes, std::uint64_t offset = 0) : rest_(bytes) { skip(offset); }

  [[nodiscard]] std::string_view rest() const { return rest_; }

  void skip(std::uint64_t count) {
    if (count > rest_.size()) refuse("the file is cut short or damaged");
    rest_.remove_prefix(count);
  }

  std::string_view bytes(std::uint64_t count) {
    const std::string_view before = rest_;
    skip(count);
    return before.substr(0, count);
  }

  std::uint64_t integer(int width) {
    const std::string_view field = bytes(width);
    std::uint64_t value = 0;
    for (int i = 0; i < width; ++i) value |= std::uint64_t{static_cast<unsigned char>(field[i])} << (8 * i);
    return value;
  }

 private:
  std::string_view rest_;
};

inline void append_integer(std::string& bytes, std::uint64_t value, int width) {
  for (int i = 0; i < width; ++i) bytes.push_back(static_cast<char>(value >> (8 * i)));
}

}  // namespace fusile::cli
