// Runs a user's composites and passes, which speak of public Values, on the graphs of a trace.
#pragma once

#include "fusile/model.h"
#include "graph/graph.h"
#include "onnx/composites.h"

namespace fusile {

onnx::Composites composites_of(const Options& options);

Graph apply_own_passes(Graph graph, const Extensions& extensions);

}  // namespace fusile
