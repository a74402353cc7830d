#pragma once

#include <memory>

#include "fusile/model.h"
#include "runtime/backend.h"

namespace fusile {

/// The back end for `options.device`; null for "reference". Throws if there is no such device, or it cannot be used.
std::shared_ptr<const Backend> open_device(const Options& options);

/// A copy on the host, which it shares with any living copy of equal bytes. Models that are built from the same weights
/// thus have the same literals, and share what the runtime packs from them.
Array shared_copy(const Array& array);

}  // namespace fusile
