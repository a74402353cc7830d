#pragma once

#include "onnx/proto.h"

namespace fusile::onnx {

/// Checks that every value has exactly one source and that there is no cycle, in `graph` and its subgraphs. Puts each
/// node after those it reads, keeping the file's order where that allows, and drops the initializers and the names of
/// outputs that nothing reads.
void resolve_dataflow(GraphProto& graph);

}  // namespace fusile::onnx
