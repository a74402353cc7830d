#pragma once

#include "fusile/array.h"

namespace fusile {

/// A copy on the host, which it shares with any living copy of equal bytes. Models that are built from the same weights
/// thus have the same literals, and share what the runtime packs from them.
Array shared_copy(const Array& array);

}  // namespace fusile
