// Lets a run scatter into a large buffer in place, as into a static KV cache, and still be taken back if it fails.
#pragma once

#include "fusile/array.h"
#include "ops/value.h"

namespace fusile {

/// Whether `next` is `buffer` after scatters, which write so little that a log of it is smaller than a copy.
bool can_log(ops::Value buffer, ops::Value next);

/// Two vectors: the offsets of the elements that those scatters write, and what `buffer` has there. Both are empty
/// unless `can_log`.
std::vector<ops::Value> undo_log(ops::Value buffer, ops::Value next);

/// Writes the old elements back. All three arrays lie on the host.
void undo(const Array& buffer, const Array& offsets, const Array& elements);

}  // namespace fusile
