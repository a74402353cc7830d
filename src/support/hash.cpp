#include "support/hash.h"

#include <fmt/core.h>
#define XXH_INLINE_ALL
#include <xxhash.h>

#include "support/wide_hash.h"

namespace fusile {

std::string Digest::hex() const { return fmt::format("{:016x}{:016x}", high, low); }

Digest digest_of(const void* data, std::size_t bytes) {
#ifdef __x86_64__
  if (bytes > 0 && __builtin_cpu_supports("avx2")) return wide_digest_of(data, bytes);
#endif
  const XXH128_hash_t hash = XXH3_128bits(data != nullptr ? data : "", bytes);
  return {.high = hash.high64, .low = hash.low64};
}

}  // namespace fusile
