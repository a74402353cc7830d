// Compiled for AVX2, so it must call no inline function that other files share.
#include "support/wide_hash.h"

#define XXH_INLINE_ALL
#include <xxhash.h>

namespace fusile {

Digest wide_digest_of(const void* data, std::size_t bytes) {
  const XXH128_hash_t hash = XXH3_128bits(data, bytes);
  return {.high = hash.high64, .low = hash.low64};
}

}  // namespace fusile
