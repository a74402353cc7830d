// A tensor of a packed type is traced as its unpacked values, so the trace does not know its type.
#pragma once

#include "frontend/onnx/proto.h"
#include "ops/value.h"

namespace fusile::onnx {

/// Follows the packed types through the sorted nodes. It refuses any use that would notice the difference, and tells
/// the nodes and the outputs that need to know.
void resolve_packed_types(GraphProto& graph);

/// Where `resolve_packed_types` notes that the input of a BitCast is packed.
inline constexpr const char* kPackedSource = "(from)";

/// A constant of any type that can be traced. `what` names it in the refusal of another.
ops::Value constant_of(Graph& graph, const TensorProto& tensor, std::string_view what);

}  // namespace fusile::onnx
