#pragma once

#include "support/hash.h"

namespace fusile {

/// What `digest_of` gives, sooner. On x86-64 it needs AVX2.
Digest wide_digest_of(const void* data, std::size_t bytes);

}  // namespace fusile
