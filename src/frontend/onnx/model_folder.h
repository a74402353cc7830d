#pragma once

#include <string>

#include "frontend/onnx/proto.h"
#include "support/input_file.h"

namespace fusile::onnx {

/// Opens the files that lie beside a model. It refuses a link that leads out of the model's folder: whoever made the
/// folder could then read any of the user's files through the model's outputs.
ExternalData files_beside(const std::string& model_path, FileAccess access);

}  // namespace fusile::onnx
