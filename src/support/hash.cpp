#include "support/hash.h"

#include <fmt/core.h>
#define XXH_INLINE_ALL
#include <xxhash.h>

namespace fusile {

std::string Digest::hex() const { return fmt::format("{:016x}{:016x}", high, low); }

Digest digest_of(const void* data, std::size_t bytes) {
  const XXH128_hash_t hash = XXH3_128bits(data != nullptr ? data : "", bytes);
  return {.high = hash.high64, .low = hash.low64};
}

}  // namespace fusile
