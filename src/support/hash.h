#pragma once

#include <compare>
#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>

namespace fusile {

/// Folds `value` into a hash for tables, which must still compare their keys. The same in every process.
constexpr std::uint64_t mix(std::uint64_t seed, std::uint64_t value) {
  std::uint64_t bits = (seed ^ (value + 0x9e3779b97f4a7c15ULL + (seed << 6U))) * 0xff51afd7ed558ccdULL;
  bits ^= bits >> 32U;
  return bits;
}

/// A 128-bit hash, wide enough to stand for the content itself.
struct Digest {
  std::uint64_t high = 0;
  std::uint64_t low = 0;

  auto operator<=>(const Digest&) const = default;
  [[nodiscard]] std::string hex() const;
};

Digest digest_of(const void* data, std::size_t bytes);
inline Digest digest_of(std::string_view text) { return digest_of(text.data(), text.size()); }

}  // namespace fusile
