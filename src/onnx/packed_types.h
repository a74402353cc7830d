#pragma once

#include "onnx/proto.h"

namespace fusile::onnx {

/// A tensor of 2- or 4-bit integers or 8-bit floats is traced as its unpacked values, so the trace does not know its
/// type. This follows those types through the sorted nodes. It refuses any use that would notice the difference, and
/// tells each QuantizeLinear the type of its zero point.
void resolve_packed_types(GraphProto& graph);

}  // namespace fusile::onnx
