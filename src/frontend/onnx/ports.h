// A model's inputs and outputs, as the plain tensors that its script takes and gives.
#pragma once

#include <vector>

#include "flow/script.h"
#include "flow/source.h"
#include "frontend/onnx/proto.h"

namespace fusile::onnx {

struct ScriptPorts {
  std::vector<TensorInfo> inputs;
  std::vector<TensorInfo> outputs;
  Interface interface;
};

/// Writes the whole script. It refers to `model`, which must have been checked and sorted.
ScriptPorts write_script(const ModelProto& model, flow::Script& script);

}  // namespace fusile::onnx
