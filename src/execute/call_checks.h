// What a call demands of where its arrays lie.
#pragma once

#include "fusile/array.h"
#include "graph/graph.h"

namespace fusile {

/// Throws unless each array is on `device` or, in a call without a stream, on the host.
void refuse_misplaced(const NamedArrays& inputs, const NamedArrays& out, Device device, bool has_stream);

/// Throws if an array in `out` may share memory with another, or with itself: a kernel would read what it, or an
/// earlier one, has just overwritten. Only an output of `graph` that has a donor may be that input's very array.
void refuse_overlaps(const Graph& graph, const NamedArrays& inputs, const NamedArrays& out);

}  // namespace fusile
