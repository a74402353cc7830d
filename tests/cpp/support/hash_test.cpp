#include "support/hash.h"

#include <gtest/gtest.h>

#include <vector>

#define XXH_INLINE_ALL
#include <xxhash.h>

namespace fusile::test {
namespace {

// Saved models travel between processors, and some have wider code for this.
TEST(Hash, IsXxh3OnEveryProcessor) {
  std::vector<unsigned char> bytes(5000);
  for (std::size_t at = 0; at < bytes.size(); ++at) bytes[at] = static_cast<unsigned char>(mix(0, at));
  for (const std::size_t size : {0, 1, 17, 240, 241, 1024, 1025, 4999}) {
    const XXH128_hash_t expected = XXH3_128bits(&bytes[1], size);
    EXPECT_EQ(digest_of(&bytes[1], size), (Digest{expected.high64, expected.low64})) << size;
  }
}

}  // namespace
}  // namespace fusile::test
