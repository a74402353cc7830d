// A model's inputs and outputs, as the plain tensors that its script takes and gives.
#pragma once

#include "flow/script.h"
#include "flow/source.h"
#include "frontend/onnx/proto.h"

namespace fusile::onnx {

/// Writes the whole script. It refers to `model`, which must have been checked and sorted.
SourcePorts write_script(const ModelProto& model, flow::Script& script);

}  // namespace fusile::onnx
