// Opens ONNX models. Every operator that cannot be imported is named, at once, when the model is opened.
#pragma once

#include <cstddef>
#include <memory>
#include <span>
#include <string>

#include "graph/source.h"
#include "onnx/composites.h"

namespace fusile::onnx {

/// Maps the file, and the external data beside it. `outputs`, unless there are none, replace the model's own.
std::shared_ptr<const Source> open_file(const std::string& path, const Composites& composites,
                                        std::span<const std::string> outputs);

/// Copies the bytes.
std::shared_ptr<const Source> open_bytes(std::span<const std::byte> bytes, const Composites& composites,
                                         std::span<const std::string> outputs);

}  // namespace fusile::onnx
