// Opens ONNX models. Every operator that cannot be imported is named, at once, when the model is opened.
#pragma once

#include <memory>
#include <span>
#include <string>

#include "flow/source.h"
#include "frontend/onnx/composites.h"
#include "frontend/onnx/proto.h"

namespace fusile::onnx {

/// `outputs`, unless there are none, replace the model's own.
std::shared_ptr<const Source> open_model(const SharedBytes& file, const ExternalData& external,
                                         const Composites& composites, std::span<const std::string> outputs);

/// Whether `open_model` made the source, and read it or its external data from the file that is at `path`.
bool was_read_from(const Source& source, const std::string& path);

}  // namespace fusile::onnx
