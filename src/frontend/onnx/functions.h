#pragma once

#include "frontend/onnx/proto.h"

namespace fusile::onnx {

/// Replaces each call of a function that the model defines with a copy of its body.
void inline_functions(ModelProto& model);

}  // namespace fusile::onnx
