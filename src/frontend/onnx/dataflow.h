#pragma once

#include <span>
#include <string>

#include "frontend/onnx/proto.h"

namespace fusile::onnx {

/// Checks that every value has exactly one source and that there is no cycle, in `graph` and its subgraphs. Puts each
/// node after those it reads, keeping the file's order where that allows, and drops the initializers and the names of
/// outputs that nothing reads.
void resolve_dataflow(GraphProto& graph);

/// Makes these values the outputs, and drops the nodes that they do not need.
void select_outputs(GraphProto& graph, std::span<const std::string> names);

}  // namespace fusile::onnx
